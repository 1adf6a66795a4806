"""Whole steps on a device without values, which shows without a GPU what would stall or break one."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tests.training.steps import EVERY_PART

pytestmark = pytest.mark.slow

# What a real GPU adds outside the graph: the batch's copy from the host, and a seed and an offset for dropout.
UNSEEN_LAUNCHES = 3
MOST_OUTSIDE = 10
MOST_INSIDE = {"default": 200, "rank": 200}  # before the compiler fuses them; other models may have twice as many


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(subprocess.check_output([sys.executable, "-m", "tests.training.fake_device"], cwd=ROOT))


@pytest.mark.parametrize("part", ["default", *EVERY_PART])
def test_a_step_is_one_graph_within_its_launch_budget_and_never_meets_the_host(outcomes, part):
    counts = outcomes[part]

    assert "error" not in counts
    assert counts["graphs"] == 1
    assert counts["outside"] + counts["graphs"] + UNSEEN_LAUNCHES <= MOST_OUTSIDE
    assert 100 < counts["inside"] <= MOST_INSIDE.get(part, 400)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("item", "DataDependentOutputException"),
        ("mask", "DynamicOutputShapeException"),
        ("host tensor", "a tensor on the host"),
        ("copy", "a tensor on the host"),
    ],
)
def test_a_planted_fault_is_found(outcomes, fault, error):
    assert error in outcomes[f"planted {fault}"]["error"]
