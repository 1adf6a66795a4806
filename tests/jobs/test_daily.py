"""A week of nightly runs on a synthetic Delta table. `test_nightly.py` has the few that are quick."""

import json
import re
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from sklearn.metrics import log_loss, roc_auc_score

from fieldwise import InputError, Scorer, Statistics
from tests.helpers import ROOT, read_delta, run_job, snapshot_of, write_config
from tests.jobs.results import printed
from tests.jobs.week import ROWS, SETTINGS, Week, day_of_clicks, on_day
from tests.serving import replaced
from training.stored_model import StoredModel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]

WITH_RATING = "numeric=[price, age, rating]"
LAST_SETTINGS = [WITH_RATING, "window.skip=[2026-03-09]"]


@pytest.fixture(scope="module")
def week(spark, tmp_path_factory):
    week = Week(write_config(tmp_path_factory.mktemp("week"), **SETTINGS).parent)
    nights = week.nights
    for day in (2, 3, 4, 5):
        week.land(day)
    nights["first"] = week.night(5)

    nights["late"] = week.night(6)
    week.land(6, rows=200)
    nights["partly there"] = week.night(6)
    week.land(6, shops="bbbaacn" + "aabbc" * 3)
    nights["arrived"] = week.night(6)

    week.land(7)
    week.land(5, rows=100)
    DeltaTable(week.source).delete("ts >= '2026-03-04T05:00:00Z' AND ts < '2026-03-05T05:00:00Z' AND age > 2")
    nights["changed"] = week.night(7)
    week.merged = run_job("stats", week.config, "window.date=2026-03-08", "window.start=cold")
    week.rows_then = read_delta(week.source)

    week.land(8)
    nights["new field"] = week.night(8, WITH_RATING, "drift.fields={rating: {psi: 0.5}}")

    week.land(9, price_unit=100)
    nights["cents"] = week.night(9, WITH_RATING)

    week.land(10)
    nights["after cents"] = week.night(10, WITH_RATING)

    week.land(11)
    last = [WITH_RATING, "window.skip=[2026-03-09]", "window.date=2026-03-12"]
    shards = run_job("shards", week.config, *last)["table"]
    week.on_gpu_host = run_job("train", week.config, *last, "source.path=absent", shards=shards)
    nights["skipped"] = week.night(11, *LAST_SETTINGS)
    return week


def statistics_of(night):
    return Statistics.load(night["bundle"])


def test_the_good_nights_publish_and_nothing_else_moves_current(week):
    current = None
    for name, night in week.nights.items():
        if name in ("late", "partly there", "cents", "after cents"):
            assert night["current"] == current, name
        else:
            assert (night["published"], night["current"]["bundle"]) == (True, night["bundle"]), name
            assert night["metrics"]["valid"]["auc"] > 0.7
        current = night["current"]


def test_data_that_is_not_there_yet_exits_3(week):
    late, partly = week.nights["late"], week.nights["partly there"]

    assert (late["exit_code"], partly["exit_code"]) == (3, 3)
    assert "no rows for '2026-03-06'" in late["error"]
    assert "has 200 rows so far" in partly["error"]


def test_only_new_and_changed_days_are_scanned(week):
    scanned = [week.nights[name]["scanned"] for name in ("first", "arrived", "changed", "cents")]

    assert scanned == [[2, 3, 4], [5], [4, 5, 6], []]


def test_merged_statistics_match_a_full_fit_after_late_rows_and_a_deletion(week):
    rows = pa.concat_tables(on_day(week.rows_then, day) for day in (4, 5, 6))
    full, merged = Statistics.fit(rows, ["price", "age"], ["shop"]), Statistics.load(week.merged["folder"])

    assert merged.rows == len(rows) < 3 * ROWS + 300
    assert merged.categorical == full.categorical
    for name, field in merged.numeric.items():
        assert (field.mean, field.std) == pytest.approx((full[name].mean, full[name].std), rel=1e-12)
        ranks = [
            np.searchsorted(np.sort(rows[name]), fitted.bucket_edges) / len(rows) for fitted in (field, full[name])
        ]
        assert np.abs(ranks[0] - ranks[1]).max() < 0.002


def test_a_warm_start_freezes_statistics_appends_categories_and_learns_only_what_is_new(week):
    first, arrived, changed = (week.nights[name] for name in ("first", "arrived", "changed"))
    old, new = statistics_of(first), statistics_of(changed)

    assert arrived["stats_id"] == first["stats_id"] != changed["stats_id"]
    assert new.categorical["shop"].tokens == (*old.categorical["shop"].tokens, "n")
    assert new["price"].continues(old["price"])
    assert arrived["warm_start"]["prediction_shift"]["max"] < 1e-6
    packed = [StoredModel(str(week.output), night["model"]).shards.rows["train"] for night in (arrived, changed)]
    # The 6th is new, the 5th has late rows, and the 4th has lost some.
    assert packed == [ROWS, sum(len(on_day(week.rows_then, day)) for day in (4, 5, 6))]


def test_a_new_field_is_learnt_on_top_of_the_old_weights(week):
    night = week.nights["new field"]

    assert night["warm_start"]["added"] == ["rating"]
    assert statistics_of(night)["price"].continues(statistics_of(week.nights["first"])["price"])
    assert night["metrics"]["valid"]["auc"] > night["current_metrics"]["auc"] + 0.02
    assert "added 'rating'" in printed(night)


def test_the_current_model_is_measured_on_the_candidates_validation_rows(week):
    rows = on_day(read_delta(week.source), 8)
    metrics = week.nights["new field"]["current_metrics"]
    scores = Scorer.load(week.nights["changed"]["bundle"]).predict(rows)

    assert metrics["rows"] == week.nights["new field"]["metrics"]["valid"]["rows"] == ROWS
    assert metrics["auc"] == pytest.approx(roc_auc_score(rows["y"], scores), abs=1e-5)
    assert metrics["logloss"] == pytest.approx(log_loss(rows["y"], scores), abs=1e-6)


@pytest.mark.parametrize("name", ["cents", "after cents"])
def test_a_day_in_cents_is_stopped_even_once_it_is_no_longer_the_newest(week, name):
    night = week.nights[name]

    assert (night["exit_code"], night["failed_fields"], night["day"]) == (4, ["price"], "2026-03-09")


def test_a_run_publishes_the_model_that_a_host_without_the_source_trained(week):
    assert week.nights["skipped"]["model"] == week.on_gpu_host["model"]


def test_a_rerun_writes_nothing(week):
    before = snapshot_of(week.output)

    again = week.night(11, *LAST_SETTINGS)

    assert (again["bundle"], again["published"]) == (week.nights["skipped"]["bundle"], True)
    assert snapshot_of(week.output) == before


@pytest.fixture
def copy(week, tmp_path):
    """Another `output`, over the same source."""
    shutil.copytree(week.output, tmp_path / "out")
    return Week(write_config(tmp_path, **SETTINGS | {"source": week.source}).parent)


def with_a_day(week, folder, change):
    """A copy of the week's source and `output`, and a 12th day with a fault."""
    shutil.copytree(week.source, folder / "clicks")
    shutil.copytree(week.output, folder / "out")
    write_deltalake(folder / "clicks", change(day_of_clicks(12)), mode="append")
    return Week(write_config(folder, **SETTINGS).parent)


def test_a_day_that_lost_its_clicks_is_stopped_before_training_until_a_person_accepts_it(week, tmp_path):
    nights = with_a_day(week, tmp_path, lambda rows: replaced(rows, y=np.arange(ROWS) < 3))
    models = set(nights.output.glob("models/*"))

    night = nights.night(12, *LAST_SETTINGS)

    assert (night["exit_code"], night["failed_gates"], night["day"]) == (4, ["label_rate"], "2026-03-12")
    assert re.search(r"2026-03-12 has a label rate of 0.2%, where recent days suggest 3\d", night["error"])
    assert set(nights.output.glob("models/*")) == models

    # Going round by `export` meets the same gates.
    bundle = run_job("export", nights.config, *LAST_SETTINGS, date=date(2026, 3, 13))["bundle"]
    refused = run_job("promote", nights.config, bundle=bundle)
    assert (refused["published"], refused["failed_gates"][0]) == (False, "label_rate")
    assert run_job("promote", nights.config, bundle=bundle, force=True)["published"]
    current = run_job("status", nights.config)["current"]
    assert (current["newest_day"], current["forced"]) == ("2026-03-12", True)
    assert {"label_rate", "calibration"} <= set(current["overruled"])
    assert nights.night(12, *LAST_SETTINGS)["published"]  # a scheduler's retry


def test_days_that_are_all_rewritten_with_half_of_their_clicks_are_stopped(week, copy):
    rows = read_delta(week.source)
    halved = replaced(rows, y=rows["y"].to_numpy() & (np.arange(len(rows)) % 2 == 0))
    write_deltalake(copy.source, halved)

    night = copy.night(11, *LAST_SETTINGS, "source.path=clicks", "window.since=2026-03-08")

    assert (night["failed_gates"], night["day"]) == (["label_rate"], "2026-03-08")


def test_a_release_of_format_1_is_followed_and_compared_with(tmp_path):
    stored = ROOT / "tests/formats/1"
    settings = json.loads((stored / "expected.json").read_text())["config"] | {"train": SETTINGS["train"]}
    nights = Week(write_config(tmp_path, **settings).parent)
    shutil.copytree(stored / "output", nights.output)
    for day in (3, 4, 5, 6):
        rows = day_of_clicks(day).append_column("user", pa.array(np.arange(ROWS) % 11))
        write_deltalake(nights.source, rows, mode="append")

    night = nights.night(6)

    assert (night["published"], night["current"]["number"], night["current"]["label"]) == (True, 2, "y")
    assert night["warm_start"]["prediction_shift"]["max"] < 1e-6
    assert night["current_metrics"]["rows"] == ROWS


def test_a_day_with_every_row_twice_is_named(week, tmp_path):
    nights = with_a_day(week, tmp_path, lambda rows: pa.concat_tables([rows, rows]))

    night = nights.night(12, *LAST_SETTINGS, "key=[ts, age]")

    assert (night["exit_code"], night["failed_gates"]) == (4, ["keys"])
    assert "on 2026-03-12, 1,500 of 3,000 rows repeat a key" in night["error"]


@pytest.mark.parametrize("job", ["run", "train"])
def test_another_label_cannot_start_from_the_current_model(copy, job):
    with pytest.raises(InputError, match="predict 'y', but this model would predict 'y' being 'false'"):
        run_job(job, copy.config, "positive=false", "negative=true", date=date(2026, 3, 12))


def test_a_backfill_leaves_current_where_it_is(week, copy):
    night = copy.night(6)

    assert (night["passed"], night["published"]) == (True, False)
    assert night["current"]["newest_day"] == "2026-03-11"
    assert night["warm_start"]["folder"] in week.nights["first"]["model"]


def test_accepted_drift_and_refreshed_statistics_are_reported_and_a_worse_model_is_still_stopped(week, copy):
    night = copy.night(11, WITH_RATING, "window.start=refresh", "train.learning_rate=1e-9", accept_drift=True)

    assert night["accepted_drift"] == {"2026-03-09": ["price"]}
    assert night["warm_start"]["prediction_shift"]["mean"] > 0.01
    assert statistics_of(night)["price"].mean > 500
    assert (night["passed"], night["published"]) == (False, False)
    assert "validation log loss is" in night["causes"]["(promotion)"]
    assert "Gate promotion: FAILED" in printed(night)
    assert "Audit:  passed" in printed(night)
    assert night["current"]["model"].endswith(Path(week.nights["skipped"]["model"]).name)


@pytest.mark.parametrize("override", ["model.encoder.bins=16", "model.field_encoders.price=plr"])
def test_other_parts_need_a_cold_start(copy, override):
    with pytest.raises(InputError, match=r"encoders?` is not that of the current model.*--cold-start"):
        copy.night(11, override)


def test_a_retry_without_the_flag_keeps_a_refresh(copy):
    settings = [WITH_RATING, "window.since=2026-03-10", "window.max_auc_drop=1", "window.max_logloss_rise=9"]
    refreshed = copy.night(11, *settings, refresh_statistics=True)

    retried = copy.night(11, *settings)

    assert (statistics_of(refreshed).rows, refreshed["published"]) == (ROWS, True)
    assert (retried["model"], retried["current"]) == (refreshed["model"], refreshed["current"])


def test_a_run_without_the_window_cannot_pass_by_its_gates(copy):
    with pytest.raises(InputError, match="Put the `window` back"):
        run_job("run", copy.config, "window=null")


def test_a_model_that_was_rolled_back_is_not_published_by_a_rerun(week, copy):
    current = run_job("rollback", copy.config)["current"]

    night = copy.night(11, *LAST_SETTINGS)

    assert (current["newest_day"], night["current"], night["exit_code"]) == ("2026-03-08", current, 4)
    assert Scorer.current(copy.output).statistics.id == current["stats_id"]
    assert run_job("rollback", copy.config, to=5)["current"]["newest_day"] == "2026-03-11"


def test_clean_spares_what_kept_models_need(week, copy):
    (copy.output / "models/notes.txt").touch()
    before = snapshot_of(copy.output)
    assert run_job("clean", copy.config, keep=1)["removed"] == []

    listed = run_job("clean", copy.config, keep=1, hours=0, dry_run=True)
    assert snapshot_of(copy.output) == before
    assert run_job("clean", copy.config, keep=1, hours=0) == listed | {"dry_run": False}

    assert listed["kept"] == [4, 5]
    assert [len(list(copy.output.glob(f"{kind}/*-*"))) for kind in ("bundles", "models", "shards", "stats")] == [2] * 4
    assert (copy.output / "models/notes.txt").exists()
    assert copy.night(11, *LAST_SETTINGS)["scanned"] == []
    assert run_job("rollback", copy.config)["current"]["number"] == 4
    assert run_job("audit", copy.config)["passed"]
    with pytest.raises(InputError, match="no earlier release"):
        run_job("rollback", copy.config)
    with pytest.raises(InputError, match="has removed release 1"):
        run_job("rollback", copy.config, to=1)


def test_spark_reads_the_table_current(week, spark):
    (row,) = spark.read.format("delta").load(str(week.output / "current")).where("status = 'current'").collect()

    assert (str(week.output / row["bundle"]), row["stats_id"]) == (
        week.nights["skipped"]["bundle"],
        week.nights["skipped"]["stats_id"],
    )
