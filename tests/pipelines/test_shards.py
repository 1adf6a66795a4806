import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic import click_log
from fieldwise.data.split import SPLITS
from fieldwise.shards.table import Shards
from pipelines import shards as shard_writer
from pipelines.sources import parquet_files
from tests.helpers import by_split, packed_rows, raw_values, read_delta, run_job, write_config
from training.data.batches import Epoch
from training.data.readers import load_reader

pytestmark = pytest.mark.usefixtures("spark")


def test_shards_hold_each_row_once_in_several_files_that_delta_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "FILE_BYTES", 40_000)
    monkeypatch.setattr(parquet_files, "MIN_TASK_CELLS", 1000)
    rows = click_log(5000, numeric=5, categorical=2)
    config = write_config(
        tmp_path / "a b`c", source=rows, label="clicked", numeric=["request_id", "n*"], categorical=["c?"]
    )
    pq.write_table(rows, config.with_name("data.parquet"), row_group_size=700)

    result = run_job("shards", config)

    shards, in_delta = Shards.open(result["table"]), by_split(read_delta(result["table"]))
    assert len(shards.files) == 6
    for split, expected in by_split(rows).items():
        packed = packed_rows(result["table"], split)
        assert sorted(in_delta[split]["row"].to_pylist()) == sorted(row.tobytes() for row in packed)
        packed = packed[np.argsort(raw_values(result["table"], split))]
        assert result["rows"][split] == len(expected)
        blocks = shards.layout.blocks_of(packed)
        np.testing.assert_array_equal(blocks["inputs"], shards.statistics.transform(expected))
        np.testing.assert_array_equal(blocks["ids"], shards.statistics.ids(expected))
        np.testing.assert_array_equal(packed.view("f4")[:, shards.layout.LABEL], expected["clicked"])


def test_a_file_of_negatives_and_one_of_positives_give_mixed_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "FILE_BYTES", 12_000)
    monkeypatch.setattr(parquet_files, "MIN_TASK_CELLS", 1000)
    (tmp_path / "t").mkdir()
    for label in (0, 1):
        rows = pa.table({"x": np.arange(2000), "y": [label] * 2000, "split": ["train"] * 2000})
        pq.write_table(rows, tmp_path / f"t/{label}.parquet")
    shards = Shards.open(run_job("shards", write_config(tmp_path, source="t"))["table"])

    for seed in (None, [0, 1]):
        batches = Epoch.plan(shards, "train", 200, 0, 1, seed).batches(load_reader("arrow"))
        rates = [batch.view("f4")[:, shards.layout.LABEL].mean() for batch in batches]
        np.testing.assert_allclose(rates, [0.5] * 20, atol=0.15)


@pytest.mark.slow
def test_a_key_has_one_split_in_any_partitioning(spark, tmp_path):
    rows = spark.range(3000).selectExpr("id % 1000 as x", "id % 2 as y")
    found = []
    for partitions in (1, 7):
        rows.repartition(partitions).write.parquet(str(tmp_path / str(partitions)))
        source = {"path": str(partitions), "where": "y >= 0"}
        table = run_job("shards", write_config(tmp_path, source=source, split={"hash": ["x"]}))["table"]
        found.append([set(raw_values(table, split).round()) for split in SPLITS])

    assert found[0] == found[1]
    assert sum(map(len, found[0])) == 1000
    assert min(map(len, found[0])) > 70


@pytest.mark.slow
def test_large_ids_stay_apart_through_spark(tmp_path):
    ids = pa.array([2**53, 2**53 + 1, None] * 10)
    rows = pa.table({"x": [0, 1, 2] * 10, "id": ids, "y": [0, 1] * 15, "split": ["train"] * 30})

    for where in (None, "x >= 0"):
        config = write_config(tmp_path, source=rows, categorical=["id"])
        table = run_job("shards", config, f"source.where={where or 'null'}")["table"]
        pairs = set(zip(raw_values(table, "train"), packed_rows(table, "train")[:, 3], strict=True))
        assert pairs == {(0, 2), (1, 3), (2, 0)}


def test_only_train_negatives_are_sampled_and_held_out_groups_lie_together(tmp_path):
    rows = click_log(20_000, numeric=1)
    keys = {"label": "clicked", "numeric": ["n0"], "keep_negatives": 0.1, "metrics": {"group": "user_id"}}

    shards = Shards.open(run_job("shards", write_config(tmp_path, source=rows, **keys))["table"])

    splits = by_split(rows)
    positives = np.sum(splits["train"]["clicked"])
    assert shards.positive_weight("train") == positives
    assert shards.rows["train"] - positives == pytest.approx(0.1 * (len(splits["train"]) - positives), rel=0.1)
    assert shards.statistics.rows == len(splits["train"])
    for split in ("valid", "test"):
        groups = shards.layout.groups(packed_rows(shards.table, split))
        assert len(groups) == len(splits[split])
        assert np.count_nonzero(np.diff(groups)) + 1 == len(splits[split]["user_id"].unique())
