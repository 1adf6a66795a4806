"""`run_job` leaves the process that calls it as it found it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.synthetic import click_log
from fieldwise.errors import FieldwiseError
from tests.helpers import ROOT, run_job, write_config
from tests.jobs.host_state import changes, host_state

TRAIN = {"epochs": 1, "device": "cpu", "reader": "petastorm"}


@pytest.fixture
def project(tmp_path):
    shutil.copy(Path(__file__).with_name("own_parts.py"), tmp_path)
    return tmp_path


@pytest.mark.slow
def test_a_whole_run_that_starts_spark_changes_nothing_in_a_fresh_process(project):
    model = {"encoder": "own_parts:Tanh", "backbone": "own_parts:Logistic", "dim": 2}
    roles = {"label": "clicked", "numeric": ["n*"], "categorical": ["c?"], "spark": {"master": "local[1]"}}
    config = write_config(project, source=click_log(600, 2, 1), model=model, train=TRAIN, **roles)

    subprocess.run([sys.executable, "-m", "tests.jobs.host_state", config], cwd=ROOT, check=True)

    assert json.loads((project / "changes.json").read_text()) == []


@pytest.mark.slow
def test_a_stall_with_one_worker_fails_the_job_and_leaves_its_caller_as_it_was(small_shards, project):
    config = write_config(project, model={"backbone": "own_parts:Stuck"}, train=TRAIN | {"stall_seconds": 3})
    before = host_state()

    with pytest.raises(FieldwiseError, match=r"train\.stall_seconds") as failure:
        run_job("train", config, shards=small_shards.table)

    assert failure.value.exit_code == 1
    assert changes(before, host_state(), project) == []
