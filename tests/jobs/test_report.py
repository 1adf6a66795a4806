"""A run's report at 500 synthetic fields, in headless Chromium, and the figures behind it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from encoders import ENCODERS
from fieldwise.config.settings import ModelSettings
from fieldwise.store.stages import read_manifest
from jobs.report.run import describe_fields
from tests.browser import opened
from tests.dirty import dirty_rows, shaken
from tests.helpers import by_split, run_job, write_config
from training.evaluation.insight import Insight
from training.model.click_model import ClickModel

SMALL = {"name": "dnn", "hidden": [8]}
HOSTILE = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("report"), click_log(1000, numeric=497, kinds=["counts", "mostly_zero"])
    rows = rows.append_column("flat", [[7.0] * 1000]).append_column("empty", pa.nulls(1000, pa.float64()))
    rows = rows.append_column(HOSTILE, [[HOSTILE, "<a href='x'>2020</a>"] * 500])
    shards = write_local_shards(str(folder / "shards"), by_split(rows), "clicked", ["n*", "flat", "empty"], [HOSTILE])
    model = {
        "encoder": "deer",
        "field_encoders": {"n1": "autodis"},
        "backbone": SMALL,
        "dim": 2,
    }
    return run_job("run", write_config(folder, model=model, train={"epochs": 3}), shards=shards.table)


def test_the_report_can_be_searched_and_shows_each_fields_charts(result):
    with opened(result["report"]) as page:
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


def test_the_manifest_and_the_report_state_how_the_model_was_trained(result):
    runtime = read_manifest(result["model"])["runtime"]

    assert (runtime["device"], runtime["precision"], runtime["compiled"]) == ("cpu", "float32", False)
    assert "1 x cpu, float32, not compiled" in Path(result["report"]).read_text()


def test_tensorboard_reads_the_learning_curves(result):
    (folder,) = Path(result["model"]).parents[1].glob("tensorboard/*")

    points = EventAccumulator(str(folder)).Reload().Scalars("valid/auc")

    history = read_manifest(result["model"])["history"]
    assert [point.step for point in points] == [1, 2, 3]
    assert [point.value for point in points] == pytest.approx([line["valid_auc"] for line in history])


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

    found = Insight(model, shards).encodings()["x"]

    assert found.edges == pytest.approx([0, 10, 20, 1000])
    assert found.learnt_edges[[0, -1]] == pytest.approx([0, 1000], abs=1e-2)
    assert np.diff(found.learnt_edges).min() > 0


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
