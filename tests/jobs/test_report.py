"""The reports, on synthetic data: their text, their charts, the figures behind those, and how Chromium shows them."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from encoders import ENCODERS
from fieldwise.config.loading import load_config
from fieldwise.config.settings import ModelSettings
from fieldwise.serving.bundle import Bundle
from fieldwise.store.manifests import read_manifest
from fieldwise.store.verdicts import Verdict
from jobs.comparison.matrix import Matrix
from jobs.comparison.summarising import summarise
from jobs.report.comparison import render_comparison
from jobs.report.run import describe_fields, render_run
from tests.browser import opened
from tests.dirty import dirty_rows, shaken
from tests.helpers import by_split, run_job, write_config
from tests.outcomes import results_of
from tests.pages import charts_of, text_of
from training.comparison.plan import Plan
from training.comparison.summary import FailedTiming
from training.evaluation.insight import Insight
from training.manifest import ModelManifest
from training.model.click_model import ClickModel
from training.stored_model import StoredModel

SMALL = {"name": "dnn", "hidden": [8]}
HOSTILE = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }}"


def run_with_odd_fields(folder, plain_fields):
    """Beside the plain fields, one is constant, one is empty, and one has markup in its name and its values."""
    rows = click_log(1000, numeric=plain_fields, kinds=["counts", "mostly_zero"])
    rows = rows.append_column("flat", [[7.0] * 1000]).append_column("empty", pa.nulls(1000, pa.float64()))
    rows = rows.append_column(HOSTILE, [[HOSTILE, "<a href='x'>2020</a>"] * 500])
    shards = write_local_shards(str(folder / "shards"), by_split(rows), "clicked", ["n*", "flat", "empty"], [HOSTILE])
    model = {"encoder": "deer", "field_encoders": {"n1": "autodis"}, "backbone": SMALL, "dim": 2}
    return run_job("run", write_config(folder, model=model, train={"epochs": 3}), shards=shards.table)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_with_odd_fields(tmp_path_factory.mktemp("report"), plain_fields=3)


@pytest.mark.slow
def test_a_report_of_500_fields_can_be_searched_and_shows_each_fields_charts(tmp_path):
    with opened(run_with_odd_fields(tmp_path, plain_fields=497)["report"]) as page:
        shown, captions = page.locator("#fields tbody tr:not([hidden]) th"), page.locator("#field-charts figcaption")
        assert shown.count() == 500
        assert set(shown.all_text_contents()[:2]) == {"flat", "empty"}
        assert page.locator("[data-charts=training] .js-plotly-plot").count() == 3

        page.fill("#search", "N49")
        assert sorted(shown.all_text_contents()) == ["n49", *(f"n49{digit}" for digit in range(7))]
        assert "How DEER moved the edges" in captions.all_text_contents()

        page.fill("#search", "n1")
        page.locator("#fields").get_by_text("n1", exact=True).click()
        assert page.text_content("#field-name") == "n1"
        assert "AutoDis: the weight of each soft bucket" in captions.all_text_contents()

        for name in ("flat", "empty", HOSTILE):
            page.fill("#search", name)
            assert page.text_content("#field-name") == name
        assert "<a href='x'>2020</a>" in page.locator("#field-charts .xtick text").all_text_contents()
        assert page.locator("main img, main a").count() == 0


@pytest.mark.slow
def test_the_report_holds_the_weights_of_autodis_and_the_moves_of_deer(result):
    page = Path(result["report"]).read_text()

    charts = [chart for field_charts in charts_of(page)["fields"] for chart in field_charts]

    (autodis,) = [chart for chart in charts if chart["title"].startswith("AutoDis")]
    assert np.sum([curve["y"] for curve in autodis["data"]], axis=0) == pytest.approx(1, abs=0.1)
    assert [chart["title"] for chart in charts].count("How DEER moved the edges") == 2
    assert "Audit: passed" in text_of(page)
    assert HOSTILE in text_of(page)
    assert HOSTILE not in page


def test_the_report_of_a_failed_audit_gives_the_cause_and_lists_that_field_first(result):
    stored = StoredModel(str(Path(result["model"]).parents[1]), result["model"])
    causes = {"n2": "differs from training", "(audit)": "did not compare every field"}
    verdict = Verdict(passed=False, failed_fields=["n2"], causes=causes, rows_checked=1200, data_docs="")

    text = text_of(render_run(stored, stored.load(), Bundle.read(result["bundle"]), verdict))

    assert "Audit: failed" in text
    assert "on 1,200 rows. n2 differs from training (audit) did not compare every field" in text
    assert re.search(r"Deviation Note n2 [^a-z]* failed the audit", text)


def test_a_comparisons_report_shows_failed_cells_and_does_without_the_reference_encoder(shards, tmp_path):
    plan = Plan(load_config(write_config(tmp_path, compare={"encoders": ["deer", "quantile"], "seeds": [0]})))
    results = results_of(plan, lambda cell: None if cell.encoder == "deer" else 0.7, latencies={"quantile": 2})
    (dataset,) = plan.datasets
    (backbone,) = plan.backbones
    untimed = FailedTiming(dataset=dataset, encoder="field", backbone=backbone, error="It <b>hung</b>.")

    page = render_comparison(summarise(Matrix({dataset: shards}, {}, results, [untimed], reused_cells=0)))

    text = text_of(page)
    assert f"{dataset}, deer, {backbone}, default scaling, seed 0, candidate 1 It broke." in text
    assert f"Timing {dataset}, field, {backbone} It <b>hung</b>." in text
    assert f"Use quantile under {backbone}." in text
    charts = charts_of(page)
    assert charts["ranks"][0]["data"][0]["text"] == [["AUC 0.7000"], ["failed"]]
    assert charts["costs"][0]["data"][0]["text"] == ["quantile"]


def test_the_manifest_and_the_report_state_how_the_model_was_trained(result):
    runtime = read_manifest(result["model"], ModelManifest).runtime

    assert (runtime.device, runtime.precision, runtime.compiled) == ("cpu", "float32", False)
    assert "1 x cpu, float32, not compiled" in Path(result["report"]).read_text()


def test_tensorboard_reads_the_learning_curves(result):
    (folder,) = Path(result["model"]).parents[1].glob("tensorboard/*")

    points = EventAccumulator(str(folder)).Reload().Scalars("valid/auc")

    history = read_manifest(result["model"], ModelManifest).history
    assert [point.step for point in points] == [1, 2, 3]
    assert [point.value for point in points] == pytest.approx([validation.valid_value for validation in history])


@pytest.fixture
def shards(tmp_path):
    rows = pa.table({"x": [0.0, 10, 20, 1000] * 50, "other": [1.0, 2] * 100, "y": [0, 0, 0, 1] * 50})
    return write_local_shards(str(tmp_path), dict.fromkeys(("train", "valid"), rows), "y", ["x", "other"])


def test_effects_and_calibration_are_those_of_a_known_model(shards):
    settings = {"encoder": {"name": "field", "scaling": "raw"}, "backbone": "tests.jobs.own_parts:Logistic", "dim": 1}
    model = ClickModel(shards.statistics, ModelSettings.model_validate(settings)).requires_grad_(False)
    for name, weight in model.named_parameters():  # the log odds are x / 100
        weight.copy_(torch.tensor([0.0] if "bias" in name else [0.1, 0]).view_as(weight))

    insight = Insight(model.eval(), shards)

    effects, (predicted, observed) = insight.effects(), insight.calibration()
    assert effects["x"].log_odds == pytest.approx((effects["x"].values - 257.5) / 100, abs=1e-5)
    assert (effects["x"].strength, effects["other"].strength) == pytest.approx((np.std([0, 0.1, 0.2, 10]), 0), abs=1e-5)
    assert predicted == pytest.approx(1 / (1 + np.exp(-np.repeat([0, 0.1, 0.2, 10], 5))))
    assert observed.tolist() == [0] * 15 + [1] * 5


@pytest.mark.parametrize("scaling", ["zscore", "log1p"])
def test_edges_are_shown_in_raw_units(shards, scaling):
    encoder = {"name": "deer", "edges": {"x": [10, 20]}, "scaling": scaling}
    model = ClickModel(shards.statistics, ModelSettings.model_validate({"encoder": encoder}))
    with torch.no_grad():
        model.encoder.logits[0, 0] -= 1

    encoding = Insight(model, shards).encodings()["x"]

    assert encoding.edges == pytest.approx([0, 10, 20, 1000])
    assert encoding.learnt_edges[[0, -1]] == pytest.approx([0, 1000], abs=1e-2)
    assert np.diff(encoding.learnt_edges).min() > 0


@pytest.fixture(scope="module")
def dirty_shards(tmp_path_factory):
    splits = {"train": pa.table(dirty_rows(500)), "valid": pa.table(dirty_rows(10))}
    folder = str(tmp_path_factory.mktemp("dirty"))
    return write_local_shards(folder, splits, "y", ["*"], ["colour", "user"], hash={"user": 50})


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_gives_finite_charts_on_dirty_fields(dirty_shards, encoder):
    model = ClickModel(dirty_shards.statistics, ModelSettings.model_validate({"encoder": encoder, "backbone": SMALL}))

    fields = describe_fields(Insight(shaken(model).eval(), dirty_shards), failed={"normal": "differs"})

    assert json.dumps([field.charts for field in fields], allow_nan=False)
    assert [field.name for field in fields if not field.charts] == ["empty", "user"]
    assert (fields[0].name, fields[0].oddity) == ("normal", "failed the audit")
    assert {field.name: field.oddity for field in fields}["outlier"] == "has extreme values"
