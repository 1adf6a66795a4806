import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic import click_log, write_click_log
from fieldwise import InputError, Statistics
from fieldwise.config.run_config import Config
from fieldwise.data.kinds.base import PlannedField, Tally
from fieldwise.data.kinds.categorical.counting import count_tokens
from fieldwise.data.split import Split
from fieldwise.stats.origin import Origin
from fieldwise.stats.summary import Summary
from pipelines.sources import parquet_files
from pipelines.sources.spark_rows import SparkRows
from pipelines.spark import scan
from pipelines.statistics import fit_statistics
from pipelines.tallies import merged_summaries, merged_tallies, scan_tallies
from tests.helpers import by_split, read_delta, run_job, snapshot_of, write_config

pytestmark = pytest.mark.usefixtures("spark")


def config_with(**keys):
    base = {"source": {"path": "p"}, "label": "y", "numeric": ["x"], "split": {"column": "split"}, "output": "o"}
    return Config.model_validate(base | keys)


def fit_frame(frame, **keys):
    config = config_with(**keys)
    fields = config.plan_fields(frame.columns)
    return fit_statistics(SparkRows(frame), fields, config.task, Split.of(config, frame.columns), Origin())


def test_the_job_stores_a_delta_table_and_json_and_a_rerun_changes_nothing(tmp_path):
    x = [1, 3, float("nan"), None, float("inf"), 1e9]
    rows = pa.table({"x": x, "c": list("aabbbz"), "y": [0, 1] * 3, "split": ["train"] * 5 + ["test"]})
    config = write_config(tmp_path, source=rows, categorical=["c"], statistics={"min_count": 1})

    result = run_job("stats", config)

    expected = {"count": 2, "missing": 3, "mean": 2, "std": 1, "min": 1, "max": 3, "edges": [1, 2, 3]}
    numeric, categorical = read_delta(result["table"]).to_pylist()
    assert result["rows"] == 5
    assert expected.items() <= result["numeric"]["x"].items()
    assert (expected | {"stats_id": result["stats_id"]}).items() <= numeric.items()
    assert (categorical["tokens"], json.loads(categorical["split"])) == (["b", "a"], {"column": "split"})
    assert Statistics.load(result["folder"]).id == result["stats_id"]

    before = snapshot_of(tmp_path)
    assert run_job("stats", config) == result
    assert snapshot_of(tmp_path) == before


def test_held_out_rows_move_no_statistic_and_no_vocabulary(spark):
    train = [("train", float(x), c, x % 2) for x, c in zip((1, 2, 3), "aab", strict=True)]
    fits = [
        fit_frame(
            spark.createDataFrame(train + held_out, "split string, x double, c string, y int").coalesce(1),
            categorical=["c"],
            statistics={"min_count": 1},
        )
        for held_out in ([("test", 2.0, "a", 0)], [("test", 1e9, "z", 1), *[("valid", None, "b", 1)] * 5])
    ]

    assert fits[0].statistics.id == fits[1].statistics.id
    assert fits[1].statistics["x"].mean == 2
    assert fits[1].rows == {"train": 3, "valid": 5, "test": 1}


def test_the_scan_tallies_a_kind_of_field_that_it_does_not_know(spark):
    class PlannedPowers(PlannedField):
        summary_count = 2
        counts_tokens = True
        fit = None

        def tally(self, column, rows, positives):
            values = column.to_numpy()[rows].astype(float)
            return Tally([Summary.of(values), Summary.of(values**2)], count_tokens(column.take(rows), self.name))

    frame = spark.range(4, numPartitions=2).selectExpr("id as x", "int(id / 3) * 2 + 1 as p", "'a' as c", "0 as y")
    config = config_with(categorical=["c"], statistics={"min_count": 1})
    plan = config.plan_fields([*frame.columns, "split"])
    plan = replace(plan, fields=(PlannedPowers("p"), *plan.fields))

    with scan_tallies(SparkRows(frame), plan, config.task, split=None) as records:
        tallies = merged_tallies(records, plan, merged_summaries(records, plan))

    means = {name: [summary.mean for summary in tally.summaries] for name, tally in tallies.items()}
    assert means == {"p": [1.5, 3], "x": [1.5], "c": []}
    assert tallies["p"].tokens.sort_by("token").to_pydict() == {"token": ["1", "3"], "count": [3, 1]}
    assert tallies["c"].tokens.to_pydict() == {"token": ["a"], "count": [4]}


@pytest.mark.parametrize("partitions", [1, 7, 64])
def test_sorted_rows_keep_the_rank_error_in_any_partitioning(spark, partitions):
    frame = spark.range(1, 10_001, numPartitions=partitions).selectExpr("id as x", "id % 2 as y", "'train' as split")

    field = fit_frame(frame).statistics["x"]

    np.testing.assert_allclose(field.edges(64), np.linspace(0, 10_000, 65), atol=10)
    assert field.description().rank_error <= 0.001
    assert (field.mean, field.std**2) == pytest.approx((5000.5, (10_000**2 - 1) / 12), rel=1e-12)


def test_the_number_of_spark_jobs_does_not_grow_with_the_fields(spark, tmp_path):
    jobs = {}
    for fields in (2, 2000):
        config = write_config(tmp_path / str(fields), source=click_log(10, fields), label="clicked", numeric=["n*"])
        spark.sparkContext.setJobGroup(f"fields-{fields}", "")
        assert len(run_job("stats", config)["numeric"]) == fields
        jobs[fields] = len(spark.sparkContext.statusTracker().getJobIdsForGroup(f"fields-{fields}"))

    assert 0 < jobs[2000] <= jobs[2]


def test_many_tasks_and_blocks_agree_with_a_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "MIN_TASK_CELLS", 1000)
    monkeypatch.setattr(parquet_files, "MAX_TASK_CELLS", 100_000)
    monkeypatch.setattr(scan, "block_rows", lambda columns: 3000)
    write_click_log(tmp_path / "log", 60_000, numeric=5, categorical=4, files=3)
    rows = pq.read_table(tmp_path / "log")
    pq.write_table(pq.read_table(tmp_path / "log/part-00001.parquet"), tmp_path / "log/part-00001.parquet", 1700)
    settings = {"max_size": 50, "min_count": 3, "hash": {"c0": 7}}
    roles = {"label": "clicked", "numeric": ["n*"], "categorical": ["c?"]}

    found = Statistics.load(
        run_job("stats", write_config(tmp_path, source="log", statistics=settings, **roles))["folder"]
    )

    train = by_split(rows)["train"]
    expected = Statistics.fit(train, **roles, **settings)
    assert (found.rows, found.positives, found.categorical) == (expected.rows, expected.positives, expected.categorical)
    assert len(found.categorical["c3"].tokens) == 50
    for name, field in found.numeric.items():
        values = train[name].drop_null().to_numpy().astype(float)
        assert (field.count, field.mean, field.std) == pytest.approx((len(values), values.mean(), values.std()), 1e-10)
    assert found["n2"].edges(8, "tree").tolist() == expected["n2"].edges(8, "tree").tolist()
    ranks = np.searchsorted(np.sort(train["n0"]), found["n0"].edges(64)) / len(train)
    np.testing.assert_allclose(ranks, np.linspace(0, 1, 65), atol=0.001)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 2]}, "'y' has 1 of 2 values .* such as 2"),
        ({"x": ["1", "oops"]}, "'x' has 1 of 2 values .* such as 'oops'"),
        ({"split": ["test", "test"]}, "no train rows"),
    ],
)
def test_bad_values_in_a_task_reach_the_user_as_one_message_and_leave_nothing(tmp_path, change, message):
    rows = pa.table({"x": [1, 2], "y": [0, 1], "split": ["train"] * 2} | change)

    with pytest.raises(InputError, match=message) as raised:
        run_job("stats", write_config(tmp_path, source=rows))

    assert "\n" not in str(raised.value)
    assert not list((tmp_path / "out/stats").iterdir())
