"""What earlier versions stored must open whole, and give the same scores."""

import json
import shutil
from pathlib import Path

import pytest

from fieldwise import Scorer, Statistics
from fieldwise.config.run_config import Config
from fieldwise.config.settings import ExportSettings, ModelSettings
from fieldwise.stats.origin import Origin
from fieldwise.store import layout
from fieldwise.store.manifests import check_whole
from fieldwise.store.releases import read_releases
from fieldwise.store.stages import Stage, finished_stages
from fieldwise.store.verdicts import read_verdict
from pipelines.statistics import fit_from_summaries
from tests.formats.store import append_day, train_with_checkpoint
from tests.helpers import run_job, write_config
from training.export.reference import predictions
from training.model.click_model import ClickModel
from training.model.tensors import load_tensors
from training.runs import Run
from training.stored_model import StoredModel


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    folder = Path(shutil.copytree(request.param, tmp_path / "copy"))
    expected = json.loads((folder / "expected.json").read_text())
    return folder, expected, StoredModel(f"{folder}/output", f"{folder}/output/{expected['model']}")


def scores_of(model, stats, rows):
    return predictions(model.eval(), stats.blocks(rows))


def config_beside(folder, expected, **keys):
    return write_config(folder, **expected["config"] | {"output": "output"} | keys)


def test_every_stored_result_is_whole(stored):
    folder, _, model = stored
    manifests = list(folder.glob("output/**/_manifest.json"))

    assert len(manifests) > 6
    for manifest in manifests:
        check_whole(str(manifest.parent))
        if "passed" in json.loads(manifest.read_text()):
            assert read_verdict(str(manifest.parent)).passed
    model.shards.check_files()


def test_the_same_inputs_give_the_keys_of_the_stored_model_and_bundle(stored):
    _, expected, model = stored
    config = Config.model_validate(expected["config"])
    (release,) = read_releases(model.output)

    training = Run(model.output, model.shards, config.model, config.train).stage()
    export = Stage(model.output, layout.BUNDLES, release.model, ExportSettings().model_dump())

    assert training.first_finished() == model.folder
    assert export.first_finished() == layout.resolve(model.output, release.bundle)


def test_status_shows_the_stored_release_and_clean_keeps_all_that_it_needs(stored):
    folder, expected, model = stored
    config = config_beside(folder, expected)

    current = run_job("status", config)["current"]
    cleaned = run_job("clean", config, hours=0)

    assert (current["number"], current["model"], current["newest_day"]) == (1, model.folder, "2026-03-05")
    assert (cleaned["kept"], cleaned["removed"]) == ([1], [])


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_the_next_night_goes_on_warm_from_the_stored_release(stored):
    folder, expected, model = stored
    config = config_beside(folder, expected, train={"epochs": 2, "batch_size": 128, "learning_rate": 0.01})
    for day in (3, 4, 5, 6):
        append_day(folder / "clicks", day, rows=1500)

    night = run_job("run", config, "train.device=cpu", "window.date=2026-03-07")

    assert night["warm_start"]["folder"] == expected["model"]
    assert night["warm_start"]["prediction_shift"]["max"] < 1e-6
    assert night["current_metrics"]["rows"] == 1500
    assert night["published"]
    first, second = read_releases(model.output)
    assert (second.number, second.label, second.parent) == (2, "y", first.model)
    assert run_job("rollback", config)["current"]["number"] == 1
    assert Scorer.current(model.output).predict(expected["rows"]) == pytest.approx(expected["scores"], abs=1e-6)


def test_the_current_bundle_and_its_model_give_the_stored_scores(stored):
    _, expected, model = stored
    (stats,) = map(Statistics.load, finished_stages(model.output, layout.STATS).values())

    assert Scorer.current(model.output).predict(expected["rows"]) == pytest.approx(expected["scores"], abs=1e-6)
    assert scores_of(model.load_as_trained(), stats, expected["rows"]) == pytest.approx(expected["scores"], abs=1e-6)


def test_the_weights_of_every_encoder_and_backbone_give_the_stored_scores(stored):
    folder, expected, model = stored

    for part in expected["parts"]:
        loaded = ClickModel(model.statistics, ModelSettings.model_validate(part["settings"]))
        loaded.load_state_dict(load_tensors(str(folder / part["weights"])))
        assert scores_of(loaded, model.statistics, expected["rows"]) == pytest.approx(part["scores"], abs=1e-5), part


def test_the_checkpoint_resumes_on_the_shards_to_the_stored_metrics(stored):
    folder, _, model = stored
    (checkpoint,) = folder.glob("checkpoint.*")

    resumed = train_with_checkpoint(model, checkpoint, epochs=2)

    for split, metrics in model.manifest.metrics.by_split().items():
        assert resumed.evaluation.by_split()[split].logloss == pytest.approx(metrics.logloss, abs=1e-5)


def test_the_days_summaries_merge_to_the_stored_statistics(stored, spark):
    _, expected, model = stored
    config = Config.model_validate(expected["config"])
    fields = config.plan_fields([*expected["rows"], config.label, config.window.time])

    merged = fit_from_summaries(spark, list(finished_stages(model.output, layout.DAYS).values()), fields, Origin())

    assert merged.statistics.id == model.manifest.stats_id
