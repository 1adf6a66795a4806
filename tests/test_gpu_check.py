"""`make check-gpu`, rehearsed on a CPU."""

import os
import re
import subprocess

import pytest

from benchmarks.check_gpu import Step, plan_steps, run_steps
from tests.helpers import ROOT


@pytest.mark.slow
def test_a_rehearsal_makes_the_kit_passes_every_step_and_prints_the_table(real_data, tmp_path):
    done = subprocess.run(
        ["make", "check-gpu", "DEVICE=cpu", f"KIT={tmp_path / 'kit'}"],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    checks, _, figures = done.stdout.rpartition("The checks")[2].partition("For docs/performance.md")
    assert checks.count("| passed |") == 7
    assert re.search(r"Test AUC on 1 x cpu, float32, compiled.*\| 0\.[78]\d+ \|", figures)
    assert all(work in figures for work in ("`Scorer`", "rows a second", "waiting for data", "PLE-B", "`deer`"))
    assert 1e6 < sum(path.stat().st_size for path in tmp_path.rglob("*")) < 40e6


def test_a_step_that_fails_or_hangs_hides_no_later_one(tmp_path, capsys):
    steps = [
        Step("fails", ["no_such_module"], 2),
        Step("hangs", ["timeit", "import time; time.sleep(100)"], 1),
        Step("passes", ["platform"], 60),
    ]

    passed = run_steps(steps, tmp_path)

    outcomes = re.findall(r"\| (?:fails|hangs|passes) \| (.*?) \|", capsys.readouterr().out)
    assert (passed, outcomes) == (False, ["FAILED", "OUT OF TIME", "passed"])


def test_the_steps_on_a_gpu_have_under_8_minutes(tmp_path):
    assert sum(step.seconds for step in plan_steps("cuda", tmp_path, tmp_path)) <= 470
