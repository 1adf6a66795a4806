"""`drift`, `transform` and the gate before training, on real Spark and Great Expectations."""

import json
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.errors import GateError
from tests.helpers import QUICK, command, read_delta, run_job, write_config
from tests.serving import numbers, replaced

pytestmark = pytest.mark.usefixtures("spark")

ROWS = click_log(3000, numeric=5, categorical=2)
ROLES = {"label": "clicked", "key": ["request_id"], "numeric": ["n*"], "categorical": ["c?"], **QUICK}


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("checks"), source=ROWS, drift={"time": "ts"}, **ROLES)
    return config, Scorer.load(run_job("run", config)["bundle"])


@pytest.mark.slow
def test_drift_ranks_the_fields_that_moved_within_a_date_range(published, tmp_path):
    rows = click_log(6000, numeric=5, categorical=2, seed=1)
    late = rows["ts"].to_numpy() >= np.datetime64("2026-01-08")
    moved = {"n4": numbers(rows, "n4") * np.where(late, 100, 1), "n0": numbers(rows, "n0") + 0.8 * late}
    pq.write_table(replaced(rows, **moved, c0=np.where(late, "new", rows["c0"])), tmp_path / "new.parquet")

    def drift(*overrides, **period):
        return run_job("drift", published[0], *overrides, input=str(tmp_path / "new.parquet"), **period)

    before, after = drift(until="2026-01-08"), drift(since="2026-01-08", until="2026-02-01")
    assert (before["passed"], before["rows_checked"]) == (True, (~late).sum())
    assert (after["passed"], after["failed_fields"], after["rows_checked"]) == (False, ["c0", "n4", "n0"], late.sum())
    assert "unseen_rise is 1" in after["causes"]["c0"]
    assert Path(after["data_docs"]).is_file()
    allowed = "drift.fields={n0: {psi: 2, quantile_distance: null}}"
    assert drift(allowed, since="2026-01-08")["failed_fields"] == ["c0", "n4"]
    assert list(drift(since="2027-01-01")["causes"]) == ["(input)"]


@pytest.mark.slow
def test_drift_reads_the_source_by_default(published):
    assert run_job("drift", published[0])["rows_checked"] == len(ROWS)


@pytest.mark.slow
def test_transform_writes_what_the_statistics_and_the_model_give(published, tmp_path):
    config, scorer = published
    stats, paths = scorer.statistics, {"input": str(config.with_name("data.parquet")), "output": str(tmp_path / "out")}

    assert run_job("transform", config, **paths)["rows"] == len(ROWS)
    table = read_delta(paths["output"]).sort_by("request_id")
    assert table.column_names == ["request_id", *(f"n{index}__z" for index in range(5)), "c0__id", "c1__id"]
    assert table["n4__z"].null_count == ROWS["n4"].null_count > 0
    np.testing.assert_array_equal(
        np.transpose(table.columns[1:]), np.hstack([stats.standardize(ROWS), stats.ids(ROWS)])
    )

    run_job("transform", config, **paths, views=["embedding", "bucket"])
    table = read_delta(paths["output"]).sort_by("request_id")
    edges, buckets = np.array(stats["n1"].description().edges), table["n1__bucket"].to_numpy()
    inside = (numbers(ROWS, "n1") > edges[0]) & (numbers(ROWS, "n1") <= edges[-1])
    assert ((edges[buckets] < numbers(ROWS, "n1")) & (numbers(ROWS, "n1") <= edges[buckets + 1]))[inside].all()
    np.testing.assert_array_equal(table["c1__embedding"].to_pylist(), scorer.run(ROWS, ["embeddings"])[0][:, 6])
    with pytest.raises(InputError, match="Did you mean 'bucket'"):
        run_job("transform", config, **paths, views=["buckets"])
    with pytest.raises(InputError, match="did not write"):
        run_job("score", config, **paths)


SMALL = ROWS.slice(0, 300)
IS_VALID = pc.equal(SMALL["split"], "valid")


@pytest.mark.parametrize(
    ("rows", "name", "cause"),
    [
        (replaced(SMALL, request_id=np.arange(300) % 280), "(key)", r"\d keys occur in two splits"),
        (SMALL.filter(pc.field("split") == "train"), "(split)", "valid is empty.*test is empty"),
        (replaced(SMALL, clicked=np.where(IS_VALID, 0, SMALL["clicked"])), "(label)", "valid rows have the same label"),
    ],
    ids=["shared keys", "empty splits", "one label"],
)
def test_unfit_data_is_stopped_before_training(tmp_path, rows, name, cause):
    with pytest.raises(GateError, match=cause) as refusal:
        run_job("run", write_config(tmp_path, source=rows, **ROLES))

    assert list(refusal.value.verdict["causes"]) == [name]
    assert Path(refusal.value.verdict["data_docs"]).is_file()
    assert not (tmp_path / "out/models").exists()


@pytest.mark.slow
def test_the_verdict_travels_with_the_shards_and_a_test_split_can_be_waived(tmp_path):
    config = write_config(tmp_path, source=SMALL.filter(pc.field("split") != "test"), **ROLES)
    moved = Path(run_job("shards", config)["table"]).rename(tmp_path / "moved")

    done = command("train", config, "--shards", moved, "--json")

    assert (done.returncode, json.loads(done.stdout)["passed"]) == (4, False)
    assert "split.test: 0" in done.stderr
    assert run_job("train", config, "split.test=0")["metrics"]["test"]["rows"] == 0


@pytest.mark.parametrize(
    ("job", "arguments"),
    [("drift", {"input": "in"}), ("transform", {"input": "in", "output": "o"}), ("audit", {"serving_log": "in"})],
)
def test_no_check_ever_trains(tmp_path, job, arguments):
    with pytest.raises(InputError, match="No model is published"):
        run_job(job, write_config(tmp_path, source=ROWS, **ROLES), **arguments)
