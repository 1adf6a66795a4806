"""Whole comparisons of synthetic data."""

import json
import shutil
from pathlib import Path

import pyarrow.compute as pc
import pytest
from ruamel.yaml import YAML

from benchmarks.synthetic import click_log
from fieldwise.errors import FieldwiseError
from jobs import run_command
from jobs.commands.compare import describe
from tests.browser import opened
from tests.helpers import by_split, command, read_delta, run_job, write_config
from tests.pages import charts_of, text_of
from training.comparison.summary import ComparisonResult

ODD_NAME = "<a href='http://127.0.0.1:9'>b</a>"
ROWS = click_log(3000, numeric=4, categorical=1)
SMALL = {"name": "dnn", "hidden": [16]}
ROLES = {
    "label": "clicked",
    "numeric": ["n?"],
    "categorical": ["c0"],
    "metrics": {"slices": ["c0"]},
    "model": {"dim": 4, "backbone": SMALL},
    "train": {"epochs": 2, "batch_size": 64, "learning_rate": 0.01, "device": "cpu"},
}
FLIPPED = ROWS.set_column(
    ROWS.column_names.index("clicked"),
    "clicked",
    pc.if_else(pc.equal(ROWS["split"], "test"), pc.subtract(1, ROWS["clicked"]), ROWS["clicked"]),
)
COMPARE = {"encoders": ["field", "quantile"], "seeds": [0, 1], "trials": 2, "parallel": 1}


@pytest.fixture(scope="module")
def compared(spark, tmp_path_factory):
    compare = COMPARE | {"datasets": {ODD_NAME: None}, "scalings": ["default", "raw"]}
    config = write_config(tmp_path_factory.mktemp("compare"), source=ROWS, **ROLES, compare=compare)
    return config, run_job("compare", config)


@pytest.mark.slow
def test_a_comparison_ranks_stores_and_recommends(compared, spark):
    config, result = compared

    rows = spark.read.format("delta").load(result["table"]).where("phase = 'matrix' AND scaling = 'default'").collect()

    assert (result["runs"], result["runs_reused"], result["tuning_runs"], result["failed"]) == (8, 0, 4, [])
    assert [(entry["encoder"], entry["mean_rank"]) for entry in result["ranking"]] == [("quantile", 1), ("field", 2)]
    for entry in result["ranking"]:
        cells = [row for row in rows if row["encoder"] == entry["encoder"]]
        assert entry["mean_auc"] == pytest.approx(sum(row["valid_auc"] for row in cells) / 2)
        assert entry["mean_test_auc"] == pytest.approx(sum(row["test_auc"] for row in cells) / 2)
    assert [result["ranking"][1][key] for key in ("parameters", "train_time", "inference_time")] == [16, 1, 1]
    assert sum(entry["rows"] for entry in result["slices"]) == len(by_split(ROWS)["valid"])
    assert [len(list(config.parent.glob(f"out/{kind}/*"))) for kind in ("stats", "shards")] == [1, 1]
    assert result["recommendation"]["summary"] in describe(ComparisonResult.model_validate(result))


@pytest.mark.slow
def test_the_recommended_fragment_trains_the_model_that_was_ranked(compared, tmp_path):
    config, result = compared
    fragment = YAML(typ="safe").load(result["recommendation"]["config"])
    merged = {key: ROLES[key] | section for key, section in fragment.items()}
    shards = str(next(config.parent.glob("out/shards/*")))

    trained = run_job("train", write_config(tmp_path, **ROLES | merged), shards=shards)

    (ranked,) = read_delta(result["table"]).filter(
        (pc.field("phase") == "matrix")
        & (pc.field("encoder") == "quantile")
        & (pc.field("scaling") == "default")
        & (pc.field("seed") == 0)
    )["valid_auc"]
    assert trained["metrics"]["valid"]["auc"] == pytest.approx(ranked.as_py(), abs=1e-4)


@pytest.mark.slow
def test_a_finished_comparison_is_reused_whole(compared):
    config, result = compared

    assert run_job("compare", config) == result | {"runs_reused": 8}


@pytest.mark.slow
def test_an_interrupted_comparison_trains_only_what_is_missing_and_here_as_a_spark_task(compared):
    config, result = compared
    last = max(config.parent.glob("out/cells/*"), key=lambda folder: folder.stat().st_mtime)
    (last / "_manifest.json").unlink()

    resumed = run_job("compare", config, "compare.run_on=spark")

    assert (resumed["runs_reused"], resumed["failed"]) == (7, [])
    assert resumed["scalings"][1]["mean_auc"] == pytest.approx(result["scalings"][1]["mean_auc"], abs=1e-4)


@pytest.mark.slow
def test_changing_the_test_labels_changes_no_choice(compared, tmp_path):
    _, result = compared

    flipped = run_job("compare", write_config(tmp_path, source=FLIPPED, **ROLES, compare=COMPARE))

    for entry, before in zip(flipped["ranking"], result["ranking"], strict=True):
        assert entry["mean_test_auc"] == pytest.approx(1 - before["mean_test_auc"])
        assert all(entry[key] == before[key] for key in ("encoder", "tuned", "mean_rank", "mean_auc"))
    assert all(flipped["recommendation"][key] == result["recommendation"][key] for key in ("config", "summary"))


@pytest.mark.slow
def test_a_cell_whose_process_dies_is_reported_and_the_others_go_on(small_shards, tmp_path):
    shutil.copy(Path(__file__).with_name("own_parts.py"), tmp_path)
    compare = {"encoders": ["own_parts:Deadly", "quantile"], "seeds": [0], "trials": 1, "parallel": 1}
    config = write_config(tmp_path, **ROLES, compare=compare)

    done = command("compare", config, "--shards", small_shards.table, "--json")

    result = json.loads(done.stdout)
    failures = [(entry["encoder"], entry["failed"]) for entry in result["ranking"]]
    assert failures == [("quantile", 0), ("own_parts:Deadly", 1)]
    assert "killed by signal 9" in result["failed"][0]["error"]
    assert sorted(read_delta(result["table"])["status"].to_pylist()) == ["done", "done", "failed", "failed"]
    with opened(result["report"]) as page:  # also without `field`, which times are multiples of
        assert "killed by signal 9" in page.text_content("main")
        assert page.locator("#ranking tbody th").all_text_contents() == ["quantile", "own_parts:Deadly"]
        assert page.locator(".js-plotly-plot").count() == 3


@pytest.mark.slow
def test_a_comparison_in_which_every_run_fails_is_an_error(small_shards, tmp_path):
    config = write_config(tmp_path, **ROLES, compare={"encoders": ["field"], "seeds": [0], "trials": 1})

    with pytest.raises(FieldwiseError, match=r"Every run failed.*diverged"):
        run_job("compare", config, "train.learning_rate=1e30", shards=small_shards.table)


def test_a_dry_run_lists_the_cells_and_touches_nothing(tmp_path):
    result = run_command("compare", write_config(tmp_path, **ROLES, compare=COMPARE), dry_run=True)

    assert [(cell["encoder"], cell["seed"]) for cell in result.to_document()["cells"]] == [
        (encoder, seed) for encoder in ("field", "quantile") for seed in (0, 1)
    ]
    assert describe(result).endswith("4 trials, then 4 cells")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_report_holds_the_recommendation_and_three_charts(compared):
    _, result = compared

    page = Path(result["report"]).read_text()

    assert result["recommendation"]["summary"] in text_of(page)
    assert {section: len(charts) for section, charts in charts_of(page).items()} == {"ranks": 2, "costs": 1}
    assert ODD_NAME not in page


@pytest.mark.slow
def test_the_report_draws_its_charts_and_keeps_names_as_text(compared):
    with opened(compared[1]["report"]) as page:
        assert page.locator("#ranking tbody th").all_text_contents() == ["quantile", "field"]
        assert page.locator(".js-plotly-plot").count() == 3
        assert page.locator(".xtick text").first.text_content() == f"{ODD_NAME}, dnn"
        assert page.locator("main a").count() == 0
