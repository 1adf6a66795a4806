"""A stored result that is cut short is built again, and earlier scores outlive an empty input."""

import json
import logging
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow import csv

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.errors import FieldwiseError, NotReadyError
from fieldwise.shards.table import ShardManifest, Shards
from fieldwise.store.manifests import Manifest
from tests.helpers import QUICK, read_delta, run_job, write_config

ROWS = click_log(8000, numeric=3, categorical=1)  # synthetic
SETTINGS = {"label": "clicked", "numeric": ["n?"], "categorical": ["c0"], "key": ["request_id"], **QUICK}
SETTINGS |= {"split": {}, "window": {"time": "ts", "days": 2}, "train": {"epochs": 6, "batch_size": 64}}
FIRST_NIGHT, NEXT_NIGHT = date(2026, 1, 5), date(2026, 1, 6)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("damage"), source=ROWS, **SETTINGS)
    result = run_job("run", config, date=FIRST_NIGHT)
    assert result["published"]
    return config, result


@pytest.fixture
def output(published, tmp_path):
    return Path(shutil.copytree(published[0].with_name("out"), tmp_path / "out"))


@pytest.fixture
def job(published, output, caplog, monkeypatch):
    for package in ("fieldwise", "jobs"):
        monkeypatch.setattr(logging.getLogger(package), "propagate", True)
    return lambda name, *overrides, **arguments: run_job(
        name, published[0], f"output={output}", *overrides, **arguments
    )


def cut_short(output, pattern):
    files = list(output.glob(pattern))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def as_the_first_release_stored_it(output):
    """Its manifests had no sizes."""
    for file in output.glob("[dsm]*/*/_manifest.json"):
        manifest = json.loads(file.read_text())
        del manifest["file_sizes"]
        file.write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("pattern", "is_old"),
    [
        ("bundles/*/model.onnx", False),
        ("bundles/*/_manifest.json", False),
        ("models/*/weights.*", False),
        ("audits/*/_manifest.json", False),
        ("stats/*/summaries.parquet", True),
        ("shards/*/split=train/*.parquet", True),
    ],
)
def test_a_rerun_builds_again_what_is_cut_short(published, output, job, caplog, pattern, is_old):
    if is_old:
        as_the_first_release_stored_it(output)
    cut_short(output, pattern)

    result = job("run", date=FIRST_NIGHT)

    assert result["published"]
    assert "damaged" in caplog.text
    assert len(list(output.glob(f"{pattern.partition('/')[0]}/*"))) == 2
    assert job("status")["current"]["number"] == 1
    expected = Scorer.load(published[1]["bundle"]).predict(ROWS)
    assert Scorer.current(output).predict(ROWS) == pytest.approx(expected, abs=1e-5)
    job("clean", hours=0)
    assert job("audit")["passed"]


def test_the_next_night_builds_a_damaged_day_and_the_current_bundle_again(output, job, caplog):
    as_the_first_release_stored_it(output)
    cut_short(output, "days/*/lines/summaries.parquet")
    cut_short(output, "bundles/*/model.onnx")

    result = job("run", date=NEXT_NIGHT)

    assert "summaries.parquet is no readable Parquet file" in caplog.text
    assert result["current_metrics"]["auc"] > 0.5
    assert Scorer.load(job("status")["releases"][-1]["bundle"]).fields


def test_the_remedy_for_a_damaged_bundle_works(output, job):
    cut_short(output, "bundles/*/statistics.json")
    with pytest.raises(InputError, match="run `fieldwise export`"):
        Scorer.current(output)

    job("export", date=FIRST_NIGHT)

    assert Scorer.current(output).fields == ["n0", "n1", "n2", "c0"]


def test_rollback_exports_its_target_again_or_refuses_it(output, job):
    cut_short(output, "bundles/*/model.onnx")
    assert Scorer.load(job("rollback", to=1)["current"]["bundle"]).fields

    cut_short(output, "bundles/*/model.onnx")
    cut_short(output, "models/*/weights.*")
    with pytest.raises(InputError, match="release 1 is damaged, and cannot be exported again"):
        job("rollback", to=1)


def test_a_shard_that_fails_its_checksum_in_training_exits_1_and_the_retry_succeeds(output, job):
    shards = Shards.open(next(output.glob("shards/*")))
    group = shards.row_groups("train")[0]
    content = bytearray(Path(group.file).read_bytes())
    content[group.offset + 9] ^= 1
    Path(group.file).write_bytes(content)

    with pytest.raises(FieldwiseError, match="does not match its checksum") as failure:
        job("train", "train.seed=1", date=FIRST_NIGHT)

    assert failure.value.exit_code == 1
    assert job("train", "train.seed=1", date=FIRST_NIGHT)["metrics"]["valid"]["auc"] > 0.5


def test_shards_store_and_check_their_own_version(output):
    (manifest,) = output.glob("shards/*/_manifest.json")
    document = json.loads(manifest.read_text())
    assert document["format_version"] == ShardManifest.FORMAT_VERSION > Manifest.FORMAT_VERSION

    manifest.write_text(json.dumps(document | {"format_version": ShardManifest.FORMAT_VERSION + 1}))

    with pytest.raises(InputError, match="Upgrade Fieldwise"):
        Shards.open(manifest.parent)


def test_a_forked_worker_loads_the_release_again(output):
    assert subprocess.run([sys.executable, "-m", "tests.forked_worker", output], timeout=120).returncode == 0


EMPTY_INPUTS = {
    "folder": Path.mkdir,
    "empty.csv": Path.touch,
    "header.csv": lambda path: csv.write_csv(ROWS.slice(0, 0), path),
    "blank.jsonl": lambda path: path.write_text("\n"),
    "rows.parquet": lambda path: pq.write_table(ROWS.slice(0, 0), path),
    "delta": lambda path: write_deltalake(path, ROWS.slice(0, 0).drop_columns("ts")),
}


def test_an_empty_input_exits_3_and_the_scores_stay(job, tmp_path):
    pq.write_table(ROWS.slice(0, 7), tmp_path / "yesterday.parquet")
    job("score", input=str(tmp_path / "yesterday.parquet"), output=str(tmp_path / "scores"))

    for name, write in EMPTY_INPUTS.items():
        write(tmp_path / name)
        with pytest.raises(NotReadyError, match="has no rows yet"):
            job("score", input=str(tmp_path / name), output=str(tmp_path / "scores"))

    assert len(read_delta(tmp_path / "scores")) == 7


@pytest.mark.parametrize("pattern", ["new", "new/*", "new/*/*.parquet", "new/**/*.parquet"])
def test_scores_are_not_written_where_the_input_would_match_them(job, tmp_path, pattern):
    with pytest.raises(InputError, match="lies within the --input"):
        job("score", input=str(tmp_path / pattern), output=str(tmp_path / "new/scores"))
