"""Killed jobs, failing ranks, a full disk and two jobs at once."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier

import psutil
import pytest

from benchmarks.synthetic import click_log
from fieldwise import Scorer
from fieldwise.errors import FieldwiseError
from fieldwise.store.releases import Release, change_releases, current_of, read_releases, with_current
from jobs.stages.publish import publish
from tests.helpers import BIN, QUICK, run_job, write_config
from tests.infrastructure import running, wait_for

ROWS = click_log(2000, 3, 1)
ROLES = {"label": "clicked", "numeric": ["n*"], "categorical": ["c?"], **QUICK}


@pytest.mark.slow
def test_a_job_killed_in_each_stage_ends_with_the_metrics_of_an_undisturbed_one(spark, tmp_path):
    train = {"epochs": 12, "patience": 12, "batch_size": 64, "checkpoint_steps": 10, "device": "cpu"}
    session = {"master": "local[2]"}
    config, output = write_config(tmp_path, source=ROWS, **ROLES | {"train": train}, spark=session), tmp_path / "out"
    arguments = [BIN / "fieldwise", "run", config, "--result", tmp_path / "result.json"]
    begun = ["stats/*/*.json", "shards/*/split=*/*.parquet", "checkpoints/[0-9a-f]*", "bundles/*", "audits/*/gx"]

    for sign in begun:
        with running(arguments, tmp_path / "log") as job:
            wait_for(lambda sign=sign: any(output.glob(sign)), job)
            job.kill()
        assert not list(output.glob(f"{sign.partition('/')[0].replace('checkpoints', 'models')}/*/_manifest.json"))
        assert json.loads((tmp_path / "result.json").read_text())["exit_code"] == 1
        assert not read_releases(str(output))
    result = run_job("run", config)

    undisturbed = run_job("train", config, "output=calm")
    assert (result["metrics"], result["stats_id"]) == (undisturbed["metrics"], undisturbed["stats_id"])
    assert result["published"]


def with_fault(folder, fault, **train):
    model = {"backbone": {"name": "tests.jobs.own_parts:Logistic", "fault": fault}}
    stall = {"stall_seconds": 8 if fault == "hang" else 150}
    return write_config(folder, model=model, train={"epochs": 2, "device": "cpu", "workers": 2} | stall | train)


MESSAGES = {"raise": "ZeroDivisionError", "die": "Rank 1 was killed", "hang": "stall_seconds"}
RANK_FAULTS = [
    pytest.param(engine, fault, marks=[] if (engine, fault) == ("ddp", "raise") else pytest.mark.slow)
    for engine in ("ddp", "horovod")
    for fault in MESSAGES
]


@pytest.mark.slow
@pytest.mark.timeout(140)
@pytest.mark.parametrize(("engine", "fault"), RANK_FAULTS)
def test_a_rank_that_fails_ends_the_job_and_nothing_is_published(small_shards, tmp_path, engine, fault):
    with pytest.raises(FieldwiseError, match=MESSAGES[fault]) as failure:
        run_job("run", with_fault(tmp_path, fault, engine=engine), shards=small_shards.table)

    assert failure.value.exit_code == 1
    assert not list(tmp_path.glob("out/**/*.json"))
    assert not [child for child in psutil.Process().children() if "jobs.launch.rank" in child.cmdline()]


@pytest.mark.timeout(140)
@pytest.mark.parametrize(
    ("engine", "fault", "message"), [("ddp", "raise", "ZeroDivision"), ("horovod", "hang", "stall")]
)
@pytest.mark.slow
def test_a_rank_that_fails_on_spark_ends_the_job(spark, small_shards, tmp_path, engine, fault, message):
    with pytest.raises(FieldwiseError, match=message):
        run_job("run", with_fault(tmp_path, fault, engine=engine, launcher="spark"), shards=small_shards.table)

    assert not list(tmp_path.glob("out/**/*.json"))


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "out").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_leaves_current_valid_at_whichever_stage(small_shards, small_disk):
    config, ballast = write_config(small_disk.parent, **QUICK), small_disk / "ballast"
    first = run_job("run", config, shards=small_shards.table)

    def second(job):
        return run_job(job, config, "train.seed=1", shards=small_shards.table)

    def audit():
        return run_job("audit", config, bundle=second("export")["bundle"])

    for with_room in (lambda: second("train"), lambda: second("export"), audit, lambda: second("run")):
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free))
        with pytest.raises(FieldwiseError, match="No space left") as failure:
            second("run")
        assert failure.value.exit_code == 1
        assert run_job("status", config)["current"]["bundle"] == first["bundle"]
        assert len(Scorer.current(small_disk).predict(click_log(3, 6, 2))) == 3
        ballast.unlink()
        with_room()

    assert run_job("status", config)["current"]["number"] == 2


@pytest.mark.slow
def test_two_runs_at_once_leave_one_valid_current(small_shards, tmp_path):
    config = write_config(tmp_path, **QUICK)
    arguments = [BIN / "fieldwise", "run", config, "--shards", small_shards.table]

    with running(arguments, tmp_path / "a") as first, running(arguments, tmp_path / "b") as second:
        assert (first.wait(), second.wait()) == (0, 0), (tmp_path / "a").read_text() + (tmp_path / "b").read_text()

    assert [release.status for release in read_releases(str(tmp_path / "out"))] == ["current"]
    assert run_job("audit", config)["passed"]


def release(name, day=None):
    return Release(f"bundles/{name}", "id", f"models/{name}-0", "report", 0.5, newest_day=day and date(2026, 3, day))


def test_writers_that_read_the_same_version_all_get_their_own_commit(tmp_path):
    output, together = str(tmp_path / "a b%20#"), Barrier(4)

    def add(name):
        waited = []

        def change(releases):
            waited.append(waited or together.wait(60))
            return with_current(releases, release(name))

        change_releases(output, change)

    for names in ("abcd", "efgh"):  # into no table, and into one that is there
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, names))

    releases = read_releases(output)
    assert sorted(stored.bundle[-1] for stored in releases) == list("abcdefgh")
    assert [stored.status for stored in releases] == ["earlier"] * 7 + ["current"]


def test_a_candidate_replaces_only_the_model_that_it_was_compared_with(tmp_path):
    output = str(tmp_path)
    publish(output, release("monday", 2), None)
    at_the_start = read_releases(output)
    publish(output, release("tuesday", 3), at_the_start)

    with pytest.raises(FieldwiseError, match="Another job changed the current model"):
        publish(output, release("wednesday", 4), at_the_start)

    assert not publish(output, release("monday again", 2), at_the_start)
    assert current_of(read_releases(output)).bundle == "bundles/tuesday"
