"""Real Horovod and DDP ranks, reading through real Petastorm and Arrow."""

import json
import shutil
import sys
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from fieldwise.config.settings import TrainSettings
from jobs.launch.local import run_ranks
from tests.helpers import by_split
from tests.training import scenarios
from training.engines import start_engine

every_launch = pytest.mark.parametrize(
    ("engine", "ranks"),
    [
        ("ddp", 2),
        ("horovod", 2),
        pytest.param("ddp", 4, marks=pytest.mark.slow),
        pytest.param("horovod", 4, marks=pytest.mark.slow),
    ],
)


@pytest.fixture(scope="module")
def results(tmp_path_factory, small_shards):
    """Each rank's results for an engine and a number of ranks."""
    folder = tmp_path_factory.mktemp("ranks")
    shutil.copytree(small_shards.table, folder / "shards")
    hashed = by_split(click_log(3000, numeric=6, categorical=3))
    write_local_shards(str(folder / "hashed"), hashed, "clicked", ["n*"], ["c?"], hash={"c0": 5, "c1": 1000, "c2": 7})
    values = {"train": [*range(-10, 11)], "valid": [*range(100, 121)], "test": [200]}
    splits = {split: pa.table({"x": x, "y": np.arange(len(x)) % 2}) for split, x in values.items()}
    write_local_shards(str(folder / "uneven"), splits, "y", ["x"], group_rows=10)

    @cache
    def launch(engine, ranks):
        if ranks == 1:
            return [scenarios.run_all(start_engine(TrainSettings(device="cpu")), folder)]
        assert run_ranks([sys.executable, scenarios.__file__, engine, str(folder)], engine, ranks) == [0] * ranks
        return [json.loads((folder / f"{engine}-{ranks}-{rank}.json").read_text()) for rank in range(ranks)]

    return launch


@every_launch
def test_ranks_get_the_gradients_of_one_rank_on_the_joined_batch(results, engine, ranks):
    for encoder, expected in results("ddp", 1)[0]["gradients"].items():
        assert np.linalg.norm(expected) == pytest.approx(0.01, rel=1e-3)
        for rank in results(engine, ranks):
            np.testing.assert_allclose(rank["gradients"][encoder], expected, rtol=1e-3, atol=2e-9)


@every_launch
def test_a_step_exchanges_no_sizes_and_only_the_documented_bytes(results, engine, ranks):
    for rank in results(engine, ranks):
        found, dim, rows = rank["exchanges"], scenarios.SMALL["dim"], 60
        small, large, also_small = found["id_counts"]
        step = [
            ["gradient", 4 * (found["dense_weights"] + (small + also_small) * dim)],
            ["lookups", 4 * rows * (1 + dim)],
        ]

        assert small < also_small < rows * ranks < large
        assert found["sent"] == step + step


def test_all_four_pairs_of_engine_and_reader_learn_the_same(results):
    runs = [
        rank["training"][reader] for e in ("ddp", "horovod") for rank in results(e, 2) for reader in scenarios.READERS
    ]

    assert len(runs) == 8
    assert runs[0]["metrics"]["test"]["auc"] > 0.62
    for run in runs:
        np.testing.assert_allclose(run["weights"], runs[0]["weights"], atol=1e-5)
        assert run["metrics"]["test"] == pytest.approx(runs[0]["metrics"]["test"], abs=1e-5)


@every_launch
@pytest.mark.parametrize("reader", scenarios.READERS)
def test_uneven_row_groups_give_each_row_exactly_once_in_batches_of_one_size(results, engine, ranks, reader):
    seen = {
        mode: sorted(x for rank in results(engine, ranks) for x in rank["uneven_row_groups"][reader][mode])
        for mode in ("train", "eval")
    }
    sizes = {size for rank in results(engine, ranks) for size in rank["uneven_row_groups"][reader]["sizes"]}

    assert sizes == {2 if ranks == 2 else 1}
    assert seen["train"] == [*range(-10, 11)]
    # Validation is read after the one epoch and again for the final metrics.
    assert seen["eval"] == [*sorted([*range(100, 121)] * 2), 200]


@every_launch
def test_running_quantiles_cover_all_ranks_and_agree(results, engine, ranks):
    first, *others = (rank["running_quantiles"] for rank in results(engine, ranks))

    assert others == [first] * (ranks - 1)
    for quantiles in first.values():
        assert (quantiles[0], quantiles[-1]) == pytest.approx((0, 101), abs=1e-4)


@every_launch
def test_metrics_are_global_and_do_not_depend_on_the_number_of_ranks(results, engine, ranks):
    expected = results("ddp", 1)[0]["metrics"]["detailed"]

    for rank in results(engine, ranks):
        found = rank["metrics"]["detailed"]
        assert rank["metrics"]["split_auc"] == 0.75
        assert found | {"slices": 0} == pytest.approx(expected | {"slices": 0}, rel=1e-12)
        assert found["slices"]["site"]["b"] == pytest.approx(expected["slices"]["site"]["b"], rel=1e-12)
