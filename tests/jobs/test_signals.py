"""SIGINT and SIGTERM: one line, the signal's exit code, and no process left."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from benchmarks.synthetic import click_log
from tests.helpers import BIN, write_config
from tests.infrastructure import wait_for

MARK = "FIELDWISE_TEST_JOB"


def processes_of(job_mark):
    """By their environment, which an orphan keeps."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == job_mark and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


def is_running(job, word):
    for child in psutil.Process(job.pid).children(recursive=True):
        with suppress(psutil.Error):
            if word in " ".join(child.cmdline()):
                return True
    return False


@pytest.mark.parametrize(
    ("moment", "number", "to_group"),
    [
        ("launcher.Main", signal.SIGINT, True),
        ("deploy.SparkSubmit", signal.SIGTERM, False),
        pytest.param("pyspark.daemon", signal.SIGTERM, False, marks=pytest.mark.slow),
        pytest.param("pyspark.daemon", signal.SIGINT, True, marks=pytest.mark.slow),
    ],
    ids=["before Java", "as Java starts", "SIGTERM in a stage", "Ctrl-C in a stage"],
)
def test_a_signal_ends_the_job_cleanly(tmp_path, moment, number, to_group):
    roles = {"label": "clicked", "numeric": ["n?"], "spark": {"master": "local[1]"}}
    config = write_config(tmp_path, source=click_log(1000, 2), **roles)
    arguments = [BIN / "fieldwise", "shards", config, "--result", tmp_path / "result.json"]

    with (tmp_path / "log").open("w") as log:
        job = subprocess.Popen(
            arguments,
            stderr=log,
            env=os.environ | {MARK: str(tmp_path)},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # the tests may run with it ignored
        )
    try:
        wait_for(lambda: is_running(job, moment), job)
        (os.killpg if to_group else os.kill)(job.pid, number)
        job.wait(60)
        assert not processes_of(str(tmp_path))
    finally:
        for process in processes_of(str(tmp_path)):
            process.kill()

    said = (tmp_path / "log").read_text().rpartition("categorical fields\n")[2]
    assert said == f"Stopped by {number.name}. Finished stages are kept for the next run.\n"
    assert job.returncode == json.loads((tmp_path / "result.json").read_text())["exit_code"] == 128 + number
    assert not list(tmp_path.glob("out/*/*"))
