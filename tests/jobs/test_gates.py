"""The gates of a run without a window, `run --no-publish` and `promote`. The rows are synthetic."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from fieldwise import InputError, Scorer
from fieldwise.config.loading import load_config
from fieldwise.errors import FieldwiseError, GateError
from fieldwise.shards.table import Shards
from fieldwise.store.releases import read_releases
from jobs import run_command
from jobs.cli.exit_codes import exit_code_of
from jobs.commands import promote as promote_command
from jobs.commands import status as status_command
from jobs.gates.training_rows import ensure_packed_from, read_packed_from
from jobs.stages.source import open_data_plan
from jobs.workspace import Workspace
from tests.browser import opened
from tests.helpers import QUICK, by_split, run_job, snapshot_of, write_config
from tests.jobs.results import printed, shift_stored_logits
from tests.serving import replaced

pytestmark = pytest.mark.usefixtures("spark")

SIZE = 8000
SETTINGS = {
    "key": ["id"],
    "numeric": ["x*"],
    "model": QUICK["model"] | {"encoder": {"name": "knots", "bins": 8}},
    "train": {"epochs": 1, "batch_size": 64, "learning_rate": 0.01, "device": "cpu"},
}
WEAKER = "numeric=[x0]"


def make_rows():
    random = np.random.default_rng(0)
    x0, x1, x2 = random.normal(size=(3, SIZE))
    return pa.table(
        {
            "id": np.arange(SIZE),
            "time": np.arange(SIZE) / SIZE,
            "split": random.choice(["train", "valid", "test"], SIZE, p=[0.7, 0.2, 0.1]),
            "y": random.random(SIZE) < 1 / (1 + np.exp(2 - x0 - x1)),
            **{"x0": x0, "x1": x1, "x2": x2},
        }
    )


ROWS = make_rows()


def shuffled(name):
    return replaced(ROWS, **{name: np.random.default_rng(1).permutation(ROWS[name])})


class Project(NamedTuple):
    config: Path
    good: dict
    worse: dict


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    """A good release, and a clearly worse bundle that `run` has refused."""
    config = write_config(tmp_path_factory.mktemp("gates"), source=ROWS, **SETTINGS)
    return Project(config, run_job("run", config), run_job("run", config, WEAKER))


@pytest.fixture
def config(first, tmp_path):
    """Another `output` with that release, over the same source."""
    shutil.copytree(first.config.with_name("out"), tmp_path / "out")
    return write_config(tmp_path, source=first.config.with_name("data.parquet"), **SETTINGS)


def run_on(rows, config, *overrides, **arguments):
    pq.write_table(rows, config.with_name("new.parquet"))
    return run_job("run", config, "source.path=new.parquet", *overrides, **arguments)


def statuses(config):
    return [release.status for release in read_releases(str(config.with_name("out")))]


def moved(bundle, config):
    return str(config.with_name("out") / "bundles" / Path(bundle).name)


def test_a_sound_model_of_one_epoch_passes_a_verdict_of_each_name(first):
    config, result, _ = first

    assert result["published"]
    names = [gate["gate"] for gate in result["gates"]]
    assert names == ["training_data", "keys", "leaks", "parity", "skill", "calibration"]
    for gate in result["gates"]:
        project = Path(gate["data_docs"].partition("/gx/")[0])
        assert json.loads((project / f"gx/checkpoints/{gate['gate']}.json").read_text())["name"] == gate["gate"]
    assert run_job("status", config)["current"]["label"] == "y"


def test_a_clearly_worse_model_is_refused_with_the_difference_and_its_interval(first):
    config, good, worse = first
    rows = by_split(ROWS)["valid"]
    aucs = [roc_auc_score(rows["y"], Scorer.load(result["bundle"]).predict(rows)) for result in (worse, good)]

    assert (worse["published"], worse["failed_gates"], statuses(config)) == (False, ["promotion"], ["current"])
    difference = worse["difference"]["auc"]
    assert difference["value"] == pytest.approx(aucs[0] - aucs[1], abs=1e-6)
    assert difference["low"] < difference["value"] < difference["high"] < 0
    assert "{value:+.4f} (99% interval {low:+.4f} to {high:+.4f})".format(**difference) in printed(worse)
    assert "Gate promotion: FAILED" in printed(worse)
    assert "Audit:  passed" in printed(worse)


def test_a_refusal_is_repeated_without_writing_anything(first):
    config, _, worse = first
    before = snapshot_of(config.parent)

    assert run_job("run", config, WEAKER) == worse
    assert snapshot_of(config.parent) == before


def test_a_worse_model_is_refused_without_the_source_too(first, config):
    shards = run_job("shards", config, WEAKER)["table"]

    result = run_job("run", config, WEAKER, "source.path=absent", shards=shards)

    assert (result["failed_gates"], result["notes"]) == (["promotion"], [])
    assert result["difference"]["auc"] == pytest.approx(first.worse["difference"]["auc"], abs=1e-6)


@pytest.mark.slow
def test_shuffled_labels_and_a_huge_learning_rate_replace_no_model(config):
    for result in (run_on(shuffled("y"), config), run_job("run", config, "train.learning_rate=3")):
        assert not result["passed"]
        assert "no better than predicting the mean" in result["causes"]["(skill)"]
    assert statuses(config) == ["current"]


@pytest.mark.slow
def test_a_first_release_with_one_huge_weight_is_no_better_than_the_mean(tmp_path):
    weights = np.ones(SIZE)
    weights[np.flatnonzero(pc.and_(ROWS["y"], pc.equal(ROWS["split"], "train")))[0]] = 9999999999
    config = write_config(tmp_path, source=ROWS.append_column("w", [weights]), weight="w", **SETTINGS)

    result = run_job("run", config)

    assert "no better than predicting the mean" in result["causes"]["(skill)"]
    assert statuses(config) == []


def test_keeping_next_to_no_negatives_is_refused(config):
    with pytest.raises(GateError, match=r"better than predicting the mean\. Raise `keep_negatives`"):
        run_job("run", config, "keep_negatives=1e-5")


def test_inverted_labels_are_stopped_before_training(config):
    with pytest.raises(GateError, match=r"label rate of 8\d\.\d%, and the current model's had 1\d\.\d%") as refusal:
        run_on(replaced(ROWS, y=pc.invert(ROWS["y"])), config)

    assert refusal.value.verdict["failed_gates"] == ["label_rate"]


@pytest.mark.slow
def test_a_copy_of_the_label_is_refused_by_name_unless_it_is_allowed(tmp_path):
    rows = ROWS.append_column("x_copy", ROWS["y"].cast("float64"))
    rows = rows.append_column("outcome", pc.if_else(ROWS["y"], "sold", None))
    config = write_config(tmp_path, source=rows, categorical=["outcome"], **SETTINGS)

    with pytest.raises(GateError, match="x_copy: alone gives the label away") as refusal:
        run_job("run", config)

    assert refusal.value.verdict["failed_fields"] == ["x_copy", "outcome"]
    assert not (tmp_path / "out/models").exists()
    assert run_job("train", config, "gates.allow_leaks=[x_copy, 'out*']")["metrics"]["valid"]["auc"] > 0.99


@pytest.mark.parametrize("overrides", [["label=split"], ["positive=false", "negative=true"]])
def test_another_label_cannot_take_over_the_output(config, overrides):
    with pytest.raises(InputError, match="predict 'y', but this model would predict"):
        run_job("run", config, *overrides)


@pytest.mark.slow
def test_shards_whose_gate_never_ran_are_not_taken_for_passed(tmp_path):
    config = write_config(tmp_path, source=ROWS.append_column("x_copy", ROWS["y"]), **SETTINGS)
    shards = run_job("shards", config)["table"]
    shutil.rmtree(f"{shards}/_gate")

    with pytest.raises(InputError, match=r"keys of .* were never checked"):
        run_job("run", config, shards=shards)
    with pytest.raises(GateError, match="x_copy"):
        run_job("run", config, "key=[]", shards=shards)


@pytest.mark.slow
def test_another_split_is_compared_only_on_rows_that_neither_model_trained_on(config):
    result = run_job("run", config, WEAKER, "split={time: time, valid_from: 0.5}")

    held_out_by_both = ROWS.filter((pc.field("time") >= 0.5) & (pc.field("split") != "train"))
    assert result["current_metrics"]["rows"] == len(held_out_by_both) < result["metrics"]["valid"]["rows"]
    assert result["failed_gates"] == ["promotion"]


@pytest.mark.slow
def test_a_rewritten_source_is_compared_unless_its_split_was_dealt_anew(config):
    assert run_on(shuffled("x1"), config, no_publish=True)["difference"]

    result = run_on(shuffled("split"), config)

    assert (result["published"], result["difference"]) == (True, None)
    assert "trained on some of the validation rows" in printed(result)


@pytest.mark.slow
def test_rows_that_the_current_model_cannot_score_meet_the_other_gates(config):
    rows = replaced(ROWS, x2=np.where(ROWS["x2"].to_numpy() > 0, "high", "low"))

    result = run_on(rows, config, "numeric=[x0, x1]", "categorical=[x2]")

    assert (result["published"], result["gates"][-1]["gate"]) == (True, "calibration")
    assert "it cannot score the new rows. Column 'x2'" in result["notes"][0]


@pytest.mark.slow
def test_a_bundle_can_be_tried_and_then_promoted(config):
    tried = run_job("run", config, "train.seed=1", no_publish=True)
    assert (tried["passed"], tried["published"], statuses(config)) == (True, False, ["current"])

    assert run_job("promote", config, bundle=tried["bundle"])["published"]

    current = run_job("status", config)["current"]
    assert (current["bundle"], current["number"], current["forced"]) == (tried["bundle"], 2, False)


def test_promote_applies_the_gates_and_force_is_recorded(first, config):
    bundle = moved(first.worse["bundle"], config)

    refused = run_command("promote", config, bundle=bundle)
    forced = run_command("promote", config, bundle=bundle, force=True)

    assert (exit_code_of(refused), exit_code_of(forced)) == (4, 0)
    assert "Gate promotion: FAILED" in promote_command.describe(refused)
    assert forced.published
    current = run_job("status", config)["current"]
    assert (current["number"], current["forced"], current["overruled"]) == (2, True, ["promotion"])


def test_a_limit_that_the_user_gave_holds_and_the_loss_is_carried_on(first, config):
    bundle, drop = moved(first.worse["bundle"], config), -first.worse["difference"]["auc"]["value"]

    def promote(limit):
        return run_job("promote", config, f"gates={{max_auc_drop: {limit}, max_logloss_rise: 1}}", bundle=bundle)

    assert [promote(limit)["published"] for limit in (drop - 0.001, drop + 0.001)] == [False, True]
    assert read_releases(str(config.with_name("out")))[-1].shortfall["auc"].value == pytest.approx(drop)


@pytest.mark.slow
def test_small_losses_are_held_together_to_the_release_before_them(first, config):
    """The first step loses a part of one field's signal, and the second the rest."""
    drop = -first.worse["difference"]["auc"]["value"]
    limits = f"gates={{max_auc_drop: {0.9 * drop}, max_logloss_rise: 1}}"
    rows = ROWS.append_column("sign", pc.sign(ROWS["x1"]))
    assert run_on(rows, config, "numeric=[x0, sign]", limits)["published"]
    assert "since release 1" in status_command.describe(run_command("status", config))

    result = run_job("run", config, "source.path=new.parquet", WEAKER, limits)

    assert -0.9 * drop < result["difference"]["auc"]["value"] < 0
    assert "and release 1's" in result["causes"]["(promotion)"]


@pytest.mark.slow
def test_force_passes_over_neither_parity_nor_another_outputs_bundle(first, config):
    model = config.with_name("out") / "models" / Path(first.worse["model"]).name
    shutil.rmtree(config.with_name("out") / "audits")
    shift_stored_logits(model, 0.01)

    result = run_job("promote", config, bundle=moved(first.worse["bundle"], config), force=True)

    assert (result["published"], result["failed_gates"], statuses(config)) == (False, ["parity"], ["current"])
    with opened(result["report"]) as page:
        card = page.locator(".card", has_text="Audit: failed")
        assert card.locator("td").all_text_contents() == list(result["causes"].values())
    with pytest.raises(InputError, match="is not one of the bundles in"):
        run_job("promote", config, "output=other", bundle=first.good["bundle"], force=True)


def test_keys_that_were_counted_in_a_rewritten_file_are_not_stored(first, tmp_path, spark):
    shards = Shards.open(shutil.copytree(next(first.config.parent.glob("out/shards/*")), tmp_path / "shards"))
    shutil.rmtree(tmp_path / "shards" / "_gate")
    workspace = Workspace(load_config(write_config(tmp_path, source=ROWS, **SETTINGS)), spark)
    _ = workspace.table
    os.utime(tmp_path / "data.parquet", (0, 0))

    with pytest.raises(FieldwiseError, match="changed while it was being read"):
        ensure_packed_from(open_data_plan(workspace), shards)

    assert read_packed_from(shards) is None
