"""Hardware that cannot train is refused before Spark starts, and a Spark task keeps to its own GPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

from benchmarks.synthetic import click_log
from fieldwise import InputError
from fieldwise.config.settings import TrainSettings
from jobs.commands import doctor
from jobs.launch.local import check_launchable
from tests.helpers import ROOT, command, run_job, write_config
from training.engines import devices
from training.engines.devices import choose_device, open_device

GPU = torch.device("cuda", 0)


@pytest.fixture
def counted_gpus(monkeypatch):
    """As under a driver that is too old: the cards are counted, but CUDA does not start in the process that tries."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def card(monkeypatch):
    def plug_in(name, capability):
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

    return plug_in


def test_more_ranks_than_gpus_is_a_config_error():
    with pytest.raises(InputError, match=r"`train\.workers`"):
        choose_device("cuda", 0, torch.cuda.device_count() + 1)


@pytest.mark.parametrize(("assigned", "expected"), [(None, 1), (3, 3)])
def test_a_rank_takes_the_gpu_that_spark_assigns_or_else_that_of_its_local_rank(counted_gpus, assigned, expected):
    assert choose_device("auto", 1, 2, assigned) == torch.device("cuda", expected)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["run", "compare"])
def test_an_unusable_driver_is_refused_before_any_stage_even_with_earlier_models(counted_gpus, tmp_path, job):
    config = write_config(tmp_path, source=click_log(100, 1), label="clicked", numeric=["n0"])
    (tmp_path / "out/models").mkdir(parents=True)

    with pytest.raises(InputError, match=r"CUDA does not start: .* Update the driver.*`train\.device: cpu`"):
        run_job(job, config)

    assert not (tmp_path / "out/stats").exists()


@pytest.mark.slow
def test_doctor_does_not_pass_a_gpu_that_training_would_take_and_fail_on(counted_gpus):
    result = doctor.run().to_document()

    (gpu,) = (check for check in result["checks"] if check["name"] == "GPU")
    assert (result["ready"], gpu["needed"]) == (False, True)
    assert "Update the driver" in gpu["remedy"]


def test_a_card_that_is_too_old_is_refused(card):
    card("Tesla V100", (7, 0))

    with pytest.raises(InputError, match=r"Tesla V100 has compute capability 7\.0, but training needs 7\.5"):
        open_device(GPU)


def test_a_card_passes_only_if_the_test_kernel_runs_on_it(card, monkeypatch):
    card("NVIDIA H100", (9, 0))
    run_kernel = devices._run_kernel

    monkeypatch.setattr(devices, "_run_kernel", lambda _: run_kernel(torch.device("cpu")))
    open_device(GPU)
    monkeypatch.setattr(devices, "_run_kernel", lambda _: run_kernel(torch.device("cuda", 99)))
    with pytest.raises(InputError, match="A test kernel failed on the NVIDIA H100"):
        open_device(GPU)


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"])
def test_an_unusable_cache_folder_exits_2_before_any_stage(tmp_path, variable):
    config = write_config(tmp_path, source=click_log(100, 1), label="clicked", numeric=["n0"])

    done = command("run", config, "--json", env=os.environ | {variable: str(config / "cache")})

    assert done.returncode == 2
    assert f"Set {variable} to a folder" in json.loads(done.stdout)["error"]
    assert not (tmp_path / "out/stats").exists()


def test_horovod_needs_nccl_for_several_gpus_but_not_for_one(counted_gpus):
    from training.engines.horovod import hvd

    check_launchable(TrainSettings(engine="horovod", workers=1))
    if hvd.nccl_built():
        check_launchable(TrainSettings(engine="horovod", workers=2))
        return
    with pytest.raises(InputError, match=r"without NCCL.*make horovod-nccl"):
        check_launchable(TrainSettings(engine="horovod", workers=2))


@pytest.mark.slow
def test_a_spark_task_sees_only_the_gpu_that_it_was_assigned(tmp_path):
    script = [sys.executable, "-m", "tests.jobs.gpus_of_tasks", tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "94,95", "PYTHONPATH": str(ROOT)}

    subprocess.run(script, env=environment, check=True, timeout=300)

    assert sorted(path.name for path in tmp_path.glob("saw *")) == ["saw 94 of 2 ranks", "saw 95 of 2 ranks"]
    assert "On a Spark executor: CUDA does not start" in (tmp_path / "refusal").read_text()
