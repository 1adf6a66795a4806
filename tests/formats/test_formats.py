"""What earlier versions stored must open whole, and give the same scores."""

import json
import shutil
from pathlib import Path

import pytest

from fieldwise import Scorer, Statistics
from fieldwise.config.loading import Config
from fieldwise.config.settings import ModelSettings
from fieldwise.store.stages import finished_stages
from pipelines.statistics import fit_from_summaries
from tests.formats.store import train_with_checkpoint
from training.export.reference import probabilities
from training.model.click_model import ClickModel
from training.model.tensors import load_tensors
from training.runs import StoredModel


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    folder = Path(shutil.copytree(request.param, tmp_path / "copy"))
    expected = json.loads((folder / "expected.json").read_text())
    return folder, expected, StoredModel(f"{folder}/output", f"{folder}/output/{expected['model']}")


def scores_of(model, stats, rows):
    return probabilities(model.eval(), stats.transform(rows), stats.ids(rows))


def test_the_current_bundle_and_its_model_give_the_stored_scores(stored):
    _, expected, model = stored
    (stats,) = map(Statistics.load, finished_stages(model.output, "stats").values())

    assert Scorer.current(model.output).predict(expected["rows"]) == pytest.approx(expected["scores"], abs=1e-6)
    assert scores_of(model.load_as_trained(), stats, expected["rows"]) == pytest.approx(expected["scores"], abs=1e-6)


def test_the_weights_of_every_encoder_and_backbone_give_the_stored_scores(stored):
    folder, expected, model = stored

    for part in expected["parts"]:
        own = ClickModel(model.statistics, ModelSettings.model_validate(part["settings"]))
        own.load_state_dict(load_tensors(str(folder / part["weights"])))
        assert scores_of(own, model.statistics, expected["rows"]) == pytest.approx(part["scores"], abs=1e-5), part


def test_the_checkpoint_resumes_on_the_shards_to_the_stored_metrics(stored):
    folder, _, model = stored

    resumed = train_with_checkpoint(model, folder / "checkpoint.npz", epochs=2)

    for split, metrics in model.manifest["metrics"].items():
        assert resumed.metrics[split]["logloss"] == pytest.approx(metrics["logloss"], abs=1e-5)


def test_the_days_summaries_merge_to_the_stored_statistics(stored, spark):
    _, expected, model = stored
    config = Config.model_validate(expected["config"])
    fields = config.plan_fields([*expected["rows"], config.label, config.window.time])

    merged = fit_from_summaries(spark, list(finished_stages(model.output, "days").values()), fields, {})

    assert merged.statistics.id == model.manifest["stats_id"]
