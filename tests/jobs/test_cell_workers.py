"""The workers of a comparison, on requests that need no training."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from fieldwise.errors import InputError
from fieldwise.processes import is_running
from jobs.launch.cells import LocalCells
from tests.helpers import ROOT
from training.loop.watchdog import Watchdog


@dataclass
class Errand:
    """Writes down its process and its GPU, and then does as it is told."""

    file: Path
    action: str = "succeed"

    def carry_out(self):
        draft = self.file.with_suffix(".draft")
        draft.write_text(f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES') or 'none'}")
        draft.rename(self.file)
        if self.action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.action == "raise":
            raise InputError("Bad cell.")
        elif self.action == "stall":
            with Watchdog(0.1):
                time.sleep(60)
        elif self.action == "sleep":
            time.sleep(60)

    @property
    def process_id(self):
        return int(self.file.read_text().split()[0])

    @property
    def gpu(self):
        return self.file.read_text().split()[1]


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_failure_is_reported_for_its_cell_alone_and_only_then_is_the_process_replaced(tmp_path):
    actions = ["succeed", "die", "raise", "stall", "succeed"]
    errands = [Errand(tmp_path / str(index), action) for index, action in enumerate(actions)]

    with LocalCells(parallel=1, gpus=0) as cells:
        errors = dict(cells.run(errands))

    assert (errors[0], errors[2], errors[4]) == (None, "Bad cell.", None)
    assert "killed by signal 9" in errors[1]
    assert "train.stall_seconds" in errors[3]
    assert errands[0].process_id == errands[1].process_id
    assert len({errand.process_id for errand in errands}) == 4


def test_each_worker_sees_one_gpu_and_is_ended_with_the_block(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "94,95")
    errands = [Errand(tmp_path / name, "sleep") for name in "ab"]

    with LocalCells(parallel=None, gpus=2) as cells:
        cells.run(errands)
        wait_until(lambda: all(errand.file.exists() for errand in errands))

    assert sorted(errand.gpu for errand in errands) == ["94", "95"]
    assert not any(is_running(errand.process_id) for errand in errands)


UNGUARDED_SCRIPT = """
from pathlib import Path
from jobs.launch.cells import LocalCells
from tests.jobs.test_cell_workers import Errand

print("started", flush=True)
with LocalCells(parallel=1, gpus=0) as cells:
    list(cells.run([Errand(Path("errand"), "sleep")]))
"""


@pytest.mark.timeout(120)
def test_a_worker_does_not_run_the_callers_script_again_and_ends_when_that_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    errand = Errand(tmp_path / "errand")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}

    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as job:
        try:
            wait_until(errand.file.exists)
        finally:
            job.kill()
        wait_until(lambda: not is_running(errand.process_id))

        assert job.stdout.read() == b"started\n"
