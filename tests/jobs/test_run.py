"""Whole jobs, on the tests' own Spark session."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.real_data import DATASETS
from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.store.releases import current_bundle, read_releases
from tests.helpers import QUICK, by_split, read_delta, run_job, snapshot_of, write_config
from tests.jobs.results import shift_stored_logits

pytestmark = pytest.mark.usefixtures("spark")

ODD_NAME = "<b>a.b `c`</b>"
ROWS = click_log(6000, numeric=5, categorical=2).rename_columns({"n4": ODD_NAME})
ROWS = ROWS.append_column("w", pc.add(pc.bit_wise_and(ROWS["request_id"], 3), 1))
ROLES = {"label": "clicked", "key": ["request_id"], "numeric": ["n*", ODD_NAME], "categorical": ["c?"], **QUICK}
EXTRAS = {"weight": "w", "keep_negatives": 0.5, "metrics": {"group": "user_id", "slices": ["c0"]}}


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("run"), source=ROWS, **ROLES, **EXTRAS)
    return config, run_job("run", config, "train.epochs=8")


@pytest.fixture
def copied(published, tmp_path):
    """The published project, moved: its config, and the folder of its shards."""
    config = Path(shutil.copytree(published[0].parent, tmp_path / "moved")) / "config.yaml"
    return config, next((config.parent / "out/shards").iterdir())


def test_reported_metrics_are_those_of_the_published_bundle_on_the_raw_rows(published):
    config, result = published
    scorer = Scorer.load(current_bundle(str(config.parent / "out")))

    for split in ("valid", "test"):
        rows, metrics = by_split(ROWS)[split], result["metrics"][split]
        labels, weights, scores = rows["clicked"].to_numpy(), rows["w"].to_numpy(), scorer.predict(rows)
        in_slice = rows["c0"].to_numpy() == "v1"
        assert metrics["rows"] == len(rows)
        assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=1e-4)
        assert metrics["logloss"] == pytest.approx(log_loss(labels, scores, sample_weight=weights), abs=1e-5)
        assert metrics["slices"]["c0"]["v1"]["auc"] == pytest.approx(
            roc_auc_score(labels[in_slice], scores[in_slice], sample_weight=weights[in_slice]), abs=1e-4
        )
        assert min(metrics["auc"], metrics["gauc"]) > 0.65
        assert metrics["predicted_over_observed"] == pytest.approx(1, abs=0.2)


def test_a_rerun_writes_nothing(published):
    config, result = published
    before = snapshot_of(config.parent)

    assert run_job("run", config, "train.epochs=8") == result
    assert run_job("export", config, "train.epochs=8")["bundle"] == result["bundle"]
    assert snapshot_of(config.parent) == before


def test_a_moved_output_folder_can_be_audited_without_the_source(copied):
    config, _ = copied
    config.with_name("data.parquet").unlink()

    result = run_job("audit", config)

    assert (result["passed"], result["failed_fields"]) == (True, [])
    assert result["rows_checked"] > 3000
    assert Path(result["data_docs"]).is_relative_to(config.parent)


@pytest.mark.slow
def test_a_bundle_that_disagrees_with_the_shards_is_not_published(copied):
    config, shards = copied
    sample = pq.read_table(shards / "_sample/valid.parquet")
    values = sample["n2"].to_numpy().copy()
    values[17] += 1
    pq.write_table(sample.set_column(sample.column_names.index("n2"), "n2", [values]), shards / "_sample/valid.parquet")
    pointer = read_releases(str(config.parent / "out"))

    result = run_job("run", config, "train.seed=1", shards=str(shards))

    assert not result["passed"]
    assert "differs from training in 1 of" in result["causes"]["n2"]
    assert set(result["failed_fields"]) <= {"n2", "score"}
    assert read_releases(str(config.parent / "out")) == pointer


def test_a_bundle_that_disagrees_with_the_trained_model_fails_the_audit(copied):
    config, _ = copied
    (model,) = (config.parent / "out/models").iterdir()
    shift_stored_logits(model, 0.001)

    assert run_job("audit", config)["failed_fields"] == ["score"]


@pytest.mark.slow
def test_a_damaged_bundle_is_exported_again(copied):
    config, shards = copied
    damaged = current_bundle(str(config.parent / "out"))
    Path(damaged, "model.onnx").write_bytes(b"")
    shards = shards.rename(config.parent / "elsewhere")

    result = run_job("run", config, "train.epochs=8", shards=str(shards))

    assert result["passed"]
    assert current_bundle(str(config.parent / "out")) == result["bundle"] != damaged


@pytest.mark.slow
def test_a_users_own_part_is_exported_only_if_it_loads_as_it_was_trained(small_shards, tmp_path):
    backbone = {"name": "tests.jobs.own_parts:Forgetful", "squash": "cos"}
    config = write_config(tmp_path, model={"backbone": backbone}, train={"epochs": 1})

    assert Path(run_job("export", config, "model.backbone.noise=0", shards=small_shards.table)["bundle"]).is_dir()
    with pytest.raises(InputError, match="gives other scores after loading"):
        run_job("export", config, "model.backbone.noise=1", shards=small_shards.table)


def test_scores_on_spark_equal_the_scorers_and_replace_only_earlier_scores(published, tmp_path):
    config, result = published
    paths = {"input": str(config.with_name("data.parquet")), "output": str(tmp_path / "the scores")}

    assert [run_job("score", config, **paths)["rows"] for _ in range(2)] == [len(ROWS)] * 2

    scores = read_delta(paths["output"]).sort_by("request_id")
    assert scores.column_names == ["request_id", "score"]
    np.testing.assert_allclose(scores["score"], Scorer.load(result["bundle"]).predict(ROWS), atol=1e-6)

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    for taken in (tmp_path / "mine", run_job("stats", config)["table"]):
        with pytest.raises(InputError, match="did not write"):
            run_job("score", config, **paths | {"output": str(taken)})


@pytest.mark.slow
def test_without_a_key_scores_come_with_the_input_columns(published, tmp_path):
    config, result = published
    rows = ROWS.slice(0, 100).drop_columns(["clicked", "split"]).append_column("zip", [["007"] * 100])
    csv.write_csv(rows, tmp_path / "new.csv")

    run_job("score", config, "key=[]", input=str(tmp_path / "new.csv"), output=str(tmp_path / "scores"))

    scores = read_delta(tmp_path / "scores")
    assert scores.column_names == [*rows.column_names, "score"]
    assert scores.select(["request_id", "zip"]).to_pydict() == rows.select(["request_id", "zip"]).to_pydict()
    np.testing.assert_allclose(scores["score"], Scorer.load(result["bundle"]).predict(rows), atol=1e-5)


@pytest.mark.slow
def test_a_failed_scoring_job_leaves_the_earlier_scores(published, tmp_path):
    config, _ = published
    paths = {"input": str(tmp_path / "new.parquet"), "output": str(tmp_path / "scores")}
    pq.write_table(ROWS.slice(0, 2), paths["input"])
    run_job("score", config, **paths)

    for rows, message in (
        (ROWS.drop_columns("n1"), "no column 'n1'"),
        (ROWS.slice(0, 1).drop_columns("n1").append_column("n1", pa.array(["oops"])), "'oops'"),
    ):
        pq.write_table(rows, paths["input"])
        with pytest.raises(InputError, match=message):
            run_job("score", config, **paths)
    assert len(read_delta(paths["output"])) == 2


@pytest.mark.parametrize(("job", "arguments"), [("audit", {}), ("score", {"input": "in", "output": "scores"})])
def test_audit_and_score_never_train(tmp_path, job, arguments):
    with pytest.raises(InputError, match="No model is published"):
        run_job(job, write_config(tmp_path, source=ROWS, **ROLES), **arguments)

    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize(("name", "fuxictr_auc"), [("criteo", 0.7518), ("santander", 0.8153)])
@pytest.mark.slow
def test_two_horovod_ranks_through_petastorm_beat_fuxictr_on_real_data(tmp_path, name, fuxictr_auc):
    train = {"workers": 2, "engine": "horovod", "reader": "petastorm", "device": "cpu"}

    result = run_job("run", write_config(tmp_path, **DATASETS[name].config("out"), train=train))

    assert result["passed"]
    assert result["metrics"]["test"]["auc"] > fuxictr_auc
