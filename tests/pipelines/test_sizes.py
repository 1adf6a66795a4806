"""Wide tables, large vocabularies and large groups. Limits are lowered so that small, synthetic inputs pass them."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest

from benchmarks.synthetic import click_log
from fieldwise import Statistics
from fieldwise.data.split import SPLITS
from fieldwise.shards.table import Shards, read_sample
from pipelines import shards as shard_writer
from pipelines import tallies
from tests.helpers import QUICK_JAVA, ROOT, by_split, command, packed_rows, read_delta, run_job, write_config


def with_spark_home(folder):
    """The workers of `local-cluster` leave their files in Spark's home, which is otherwise the installed package."""
    folder.mkdir()
    for name in ("bin", "jars", "python"):
        (folder / name).symlink_to(Path(pyspark.__file__).with_name(name))
    return os.environ | {"SPARK_HOME": str(folder)}


@pytest.mark.slow
def test_summaries_and_vocabularies_may_exceed_sparks_limits_on_several_processes(tmp_path):
    """Each task's summaries take 12 MB, and the vocabularies 13 MB."""
    generator, size = np.random.default_rng(0), 8000
    numeric = {f"n{index}": generator.normal(size=size) for index in range(128)}
    categorical = {f"c{index}": [generator.bytes(100).hex() for _ in range(size)] for index in range(8)}
    rows = pa.table(numeric | categorical | {"y": np.arange(size) % 2, "split": ["train"] * size})
    conf = {
        "spark.driver.maxResultSize": "10m",
        "spark.rpc.message.maxSize": 4,
        "spark.executor.extraJavaOptions": QUICK_JAVA,
        "spark.executorEnv.PYTHONPATH": str(ROOT),
    }
    roles = {"numeric": ["n*"], "categorical": ["c*"]}
    spark = {"master": "local-cluster[2,1,1024]", "conf": conf}
    config = write_config(tmp_path, source=rows, **roles, statistics={"min_count": 1}, spark=spark)

    done = command("stats", config, "--json", cwd=tmp_path, env=with_spark_home(tmp_path / "spark"))

    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    found, expected = Statistics.load(result["folder"]), Statistics.fit(rows, **roles, min_count=1)
    assert found.categorical == expected.categorical
    assert [field.mean for field in found.numeric.values()] == pytest.approx([x.mean() for x in numeric.values()])
    in_table = {record["field"]: record["tokens"] for record in read_delta(result["table"]).to_pylist()}
    assert in_table == dict.fromkeys(numeric) | {name: sorted(tokens) for name, tokens in categorical.items()}


def test_a_wide_table_gives_the_same_statistics_in_two_scans(spark, tmp_path, monkeypatch):
    keys = {"source": click_log(500, numeric=3, categorical=2), "label": "clicked", "numeric": ["n*"]}
    in_one = run_job("stats", write_config(tmp_path / "one", **keys, categorical=["c?"]))
    monkeypatch.setattr(tallies, "MAX_CACHED_SUMMARIES", 2)

    in_two = run_job("stats", write_config(tmp_path / "two", **keys, categorical=["c?"]))

    assert in_two["stats_id"] == in_one["stats_id"]
    assert in_two["categorical"]["c0"]["ids"] > 2


def test_spark_compares_sentinels_in_each_columns_own_type(spark, tmp_path):
    values = [10, 20, 99999999, 100000000]
    columns = {"single": np.float32(values), "whole": values, "exact": pa.array(values).cast(pa.decimal128(38, 9))}
    rows = pa.table(columns | {"code": ["0", "1", "1", None], "y": [0, 1] * 2, "split": ["train"] * 4})
    settings = {"sentinels": {"*": [99999999]}, "hash": {"code": 100}, "min_count": 1}
    config = write_config(tmp_path, source=rows, numeric=list(columns), categorical=["code"], statistics=settings)

    stats = Statistics.load(run_job("stats", config)["folder"])

    assert [field.count for field in stats.numeric.values()] == [2, 3, 3]
    assert np.isnan(stats.transform(dict.fromkeys(columns, (1e8,)))).tolist() == [[True, False, False]]
    assert stats.ids({"code": [False, True]}).tolist() == stats.ids({"code": ["0", "1"]}).tolist()


@pytest.mark.slow
def test_every_split_has_a_random_sample_with_few_groups_and_few_kept_rows(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "SAMPLE_ROWS", 100)
    rows = click_log(40_000, numeric=1)
    rows = rows.append_column("shop", [np.arange(len(rows)) % 20]).append_column("y", [np.arange(len(rows)) % 997 == 0])
    keys = {"numeric": ["request_id", "shop"], "metrics": {"group": "shop"}, "keep_negatives": 1e-5}

    shards = Shards.open(run_job("shards", write_config(tmp_path, source=rows, **keys))["table"])

    for split in SPLITS:
        raw, packed = read_sample(shards, split)
        assert min(shards.rows[split], 60) <= len(raw) <= 140
        assert len(raw["shop"].unique()) >= 12
        np.testing.assert_array_equal(shards.layout.blocks_of(packed)["inputs"], shards.statistics.transform(raw))
        assert set(map(bytes, packed)) <= set(map(bytes, packed_rows(shards.table, split)))


@pytest.mark.slow
def test_a_group_larger_than_a_file_is_cut_into_files_and_stays_together(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "FILE_BYTES", 4000)
    rows = click_log(20_000, numeric=1)
    shops = np.where(np.arange(len(rows)) % 10, 0, np.arange(len(rows)) % 7)
    rows = rows.append_column("shop", [shops])
    rows = pa.concat_tables([by_split(rows)["train"][:100], by_split(rows)["valid"]])
    config = write_config(tmp_path, source=rows, label="clicked", numeric=["request_id"], metrics={"group": "shop"})
    pq.write_table(rows, tmp_path / "data.parquet", row_group_size=300)

    shards = Shards.open(run_job("shards", config)["table"])

    valid, packed = by_split(rows)["valid"], packed_rows(shards.table, "valid")
    assert max(group.bytes for group in shards.row_groups("valid")) <= 2 * 4000 < packed.nbytes / 3
    assert np.count_nonzero(np.diff(shards.layout.groups(packed))) + 1 == 7
    assert sorted(shards.layout.blocks_of(packed)["inputs"][:, 0]) == sorted(shards.statistics.transform(valid)[:, 0])
    assert len(read_delta(shards.table)) == len(rows)
