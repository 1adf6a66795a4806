"""Training on a real device. `make check-gpu` runs the CUDA cases, on a host that has no Spark and no Horovod."""

import time
from dataclasses import replace

import pytest
import torch

from benchmarks.synthetic import click_log
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.files import write_shard_file
from fieldwise.shards.packing import Packer
from tests.training.steps import EVERY_PART, dirty_learner, dirty_words, loss_of_step, state_after
from training.data.readers import load_reader
from training.data.waiting import with_waits
from training.engines import start_engine
from training.loop.fit import Trainer

every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
MODEL = {"backbone": {"name": "dnn", "hidden": [16]}, "dim": 4}


def trainer(shards, **settings):
    train = TrainSettings(**{"epochs": 3, "batch_size": 127, "precision": "float32"} | settings)
    return Trainer(shards, train, start_engine(train), load_reader("arrow"))


def fit(shards, model=MODEL, checkpoint=None, **settings):
    return trainer(shards, **settings).fit(ModelSettings.model_validate(model), checkpoint)


@pytest.mark.cuda
def test_a_gpu_is_used_when_there_is_one_and_learns_as_a_cpu_does(small_shards):
    on_gpu, on_cpu = fit(small_shards, device="auto"), fit(small_shards, device="cpu")

    assert (on_gpu.runtime.device, on_gpu.runtime.replayed) == (torch.cuda.get_device_name(), True)
    assert on_gpu.evaluation.test.to_document() == pytest.approx(on_cpu.evaluation.test.to_document(), abs=2e-3)


@pytest.mark.slow
@every_device
def test_a_compiled_model_learns_the_same_weights(small_shards, device):
    model = {"encoder": {"name": "deer", "bins": 4}, "backbone": {"name": "dnn", "hidden": [8]}, "dim": 4}
    settings = {"device": device, "epochs": 8, "batch_size": small_shards.rows["train"]}

    compiled, eager = (fit(small_shards, model, compile=compile, **settings) for compile in (True, False))

    assert (compiled.runtime.compiled, eager.runtime.compiled) == (True, False)
    assert compiled.history[-1].to_document() == pytest.approx(eager.history[-1].to_document(), abs=1e-4)
    torch.testing.assert_close(compiled.model.state_dict(), eager.model.state_dict(), atol=1e-3, rtol=0)


@every_device
@pytest.mark.parametrize("part", EVERY_PART)
def test_every_part_learns_on_the_device_without_waiting_for_it(device, part):
    learner = dirty_learner(EVERY_PART[part], 64, device=device, compile=None)
    words = dirty_words(63).to(device)
    first = loss_of_step(learner, words)
    for _ in range(3):  # the capture waits
        learner.step(words, 64)

    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(10):
            learner.step(words, 64)
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")

    learner.take_loss()
    assert learner.runtime.replayed == (device == "cuda")
    assert loss_of_step(learner, words) < first


@pytest.mark.cuda
@pytest.mark.parametrize("part", ["knots", "autodis", "daes_gate", "under ensemble"])
def test_a_replayed_step_learns_as_a_plain_one(part):
    batches = dirty_words(127).split(16)
    learners = [dirty_learner(EVERY_PART[part], 16, device="cuda", compile=compile) for compile in (None, False)]

    replayed, plain = (state_after(learner, batches) for learner in learners)

    torch.testing.assert_close(replayed, plain, rtol=1e-3, atol=1e-5, equal_nan=True)


@pytest.mark.cuda
def test_a_run_on_a_gpu_resumes_to_the_same_weights(small_shards, tmp_path):
    model, checkpoint = {"dim": 4}, str(tmp_path / "checkpoint.safetensors")
    fit(small_shards, model, checkpoint, device="cuda", epochs=1)

    resumed, undisturbed = fit(small_shards, model, checkpoint, device="cuda"), fit(small_shards, model, device="cuda")

    torch.testing.assert_close(resumed.model.state_dict(), undisturbed.model.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.cuda
def test_a_slow_reader_counts_as_waiting_only_while_the_gpu_has_nothing_to_do():
    def slow_batches():
        for _ in range(10):
            time.sleep(0.01)
            yield torch.zeros(1)

    def waited(busy_cycles):
        torch.cuda.synchronize()
        seconds = 0
        for _, wait in with_waits(slow_batches(), torch.device("cuda")):
            torch.cuda._sleep(busy_cycles)
            seconds += wait
        return seconds

    assert waited(busy_cycles=200_000_000) < waited(busy_cycles=1) / 2


@every_device
def test_groups_and_slices_are_measured_alike_in_any_number_of_parts(small_shards, tmp_path, monkeypatch, device):
    rows = click_log(1001, 6, 2, seed=1).sort_by("user_id")
    slices = [small_shards.statistics.categorical["c0"]]
    packer = Packer(small_shards.statistics.rules, BinaryTask("clicked"), None, "user_id", slices)
    model = fit(small_shards, device="cpu").model
    files = [
        write_shard_file(str(tmp_path), split, 0, packer.pack(rows), layout=packer.layout)
        for split in ("train", "valid")
    ]
    shards = replace(small_shards, table=str(tmp_path), layout=packer.layout, slices=packer.slice_values(), files=files)
    whole = trainer(shards, device="cpu", batch_size=1001).evaluator.evaluate(model, "valid").to_document()
    monkeypatch.setattr("training.evaluation.evaluate.ROWS_PER_UPDATE", 200)

    in_parts = trainer(shards, device=device).evaluator.evaluate(model.to(device), "valid").to_document()

    assert (whole["rows"], 0.6 < whole["gauc"] < 1) == (1001, True)
    assert in_parts.pop("slices")["c0"]["v1"] == pytest.approx(whole.pop("slices")["c0"]["v1"], abs=1e-4)
    assert in_parts == pytest.approx(whole, abs=1e-4)
