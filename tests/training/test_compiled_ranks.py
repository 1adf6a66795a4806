"""Two real ranks with the step compiled by Inductor, on an odd number of rows."""

import json
import signal
import sys

import numpy as np
import pytest

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from fieldwise.config.settings import TrainSettings
from jobs.launch.local import run_ranks
from tests.training import compiled_ranks
from training.engines import start_engine

pytestmark = pytest.mark.slow

ROWS = 1109  # 11 steps: nine of 101 rows and two of 100


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    splits = {"train": click_log(ROWS, 6, 2), "valid": click_log(301, 6, 2, seed=1)}
    write_local_shards(str(folder / "shards"), splits, "clicked", ["n*"], ["c?"], group_rows=250, hash={"c1": 500})
    return folder


@pytest.fixture(scope="module", params=["ddp", "horovod"])
def results(request, folder):
    """Each rank's results: of an undisturbed run, and of one that was killed and resumed."""
    engine, found = request.param, []
    for part in ("first", "resumed"):
        codes = run_ranks([sys.executable, compiled_ranks.__file__, engine, str(folder), part], engine, 2)
        assert codes[1] == (-signal.SIGKILL if part == "first" else 0)
        found.append([json.loads((folder / f"{engine}-{part}-{rank}.json").read_text()) for rank in (0, 1)])
    return found


def test_each_rank_compiles_once_on_either_side_of_the_exchange(results):
    assert [rank["graphs"] for run in results for rank in run] == [2] * 4


def test_they_get_the_gradients_of_one_eager_rank_on_the_joined_batch(results, folder):
    expected = compiled_ranks.gradient(folder, start_engine(TrainSettings(device="cpu")), compile=False)

    for rank in results[0]:
        for part, values in expected.items():
            assert np.abs(values).max() > 1e-5
            np.testing.assert_allclose(rank["gradient"][part], values, rtol=1e-3, atol=1e-7)


def test_killed_and_resumed_they_end_with_the_same_weights(results):
    undisturbed, resumed = results

    assert resumed[0]["rows"] == ROWS - 4 * 101  # from the fourth step of the second epoch
    assert [rank["weights"] for rank in (*undisturbed, *resumed)] == [undisturbed[0]["weights"]] * 4
