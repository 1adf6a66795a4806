"""Two nights from end to end, and a third that is stopped. `test_daily.py` has the whole week."""

import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.store.layout import key_of
from fieldwise.store.releases import ReleaseStatus, change_releases, read_releases, with_current
from jobs.nightly.days import SourceDays
from jobs.nightly.summaries import ensure_day_summary
from jobs.workspace import Workspace
from tests.helpers import run_job, snapshot_of, write_config
from tests.jobs.results import printed
from tests.jobs.week import ROWS, SETTINGS, Week


@pytest.fixture(scope="module")
def week(spark, tmp_path_factory):
    window = SETTINGS["window"] | {"days": 1}
    week = Week(write_config(tmp_path_factory.mktemp("nights"), **SETTINGS | {"window": window}).parent)
    for day in (2, 3, 4):
        week.land(day)
    week.land(5, price_unit=100)
    week.nights["first"] = week.night(3)
    week.nights["second"] = week.night(4)
    return week


def test_the_second_night_goes_on_from_the_first_and_is_compared_with_it(week):
    first, second = week.nights["first"], week.nights["second"]

    assert (first["published"], first["warm_start"], first["scanned"]) == (True, None, [2])
    assert (second["published"], second["current"]["number"], second["scanned"]) == (True, 2, [3])
    assert first["model"].endswith(second["warm_start"]["folder"])
    assert second["current_metrics"]["rows"] == ROWS
    assert "Start:  warm, with frozen statistics" in printed(second)
    assert "Gates:  passed label_rate, drift, training_data, leaks, skill, calibration, promotion" in printed(second)


def test_a_rerun_of_a_night_writes_nothing(week):
    before = snapshot_of(week.output)

    again = week.night(4)

    assert (again["bundle"], again["published"]) == (week.nights["second"]["bundle"], True)
    assert snapshot_of(week.output) == before


def test_a_day_that_has_drifted_is_stopped_before_any_stage(week):
    night = week.night(5)

    assert (night["exit_code"], night["failed_gates"], night["day"]) == (4, ["drift"], "2026-03-05")
    assert (night["scanned"], night["current"]) == ([], week.nights["second"]["current"])


def test_a_dated_run_refuses_given_shards(tmp_path):
    with pytest.raises(InputError, match="A dated run needs the source"):
        run_job("run", write_config(tmp_path, **SETTINGS), shards="anywhere")


@pytest.fixture
def copy(week, tmp_path):
    """Another `output` with the same releases, over the same source."""
    shutil.copytree(week.output, tmp_path / "out")
    window = SETTINGS["window"] | {"days": 1}
    return Week(write_config(tmp_path, **SETTINGS | {"source": week.source, "window": window}).parent)


def test_a_warm_model_that_is_promoted_over_a_cold_one_is_recorded_as_warm(week, copy):
    output = str(copy.output)
    first, warm = read_releases(output)
    cold = replace(warm, model=first.model, bundle=first.bundle, start="cold", parent=None)
    change_releases(output, lambda releases: with_current(releases, cold))

    run_job("promote", copy.config, bundle=f"{output}/{warm.bundle}", force=True)

    promoted = read_releases(output)[-1]
    assert (promoted.number, promoted.model, promoted.start) == (4, warm.model, "warm")


def test_a_note_names_the_gate_that_a_damaged_bundle_leaves_out(copy):
    first, second = read_releases(str(copy.output))
    change_releases(str(copy.output), lambda _: [replace(first, status=ReleaseStatus.CURRENT)])
    for folder in (first.bundle, first.model):
        (copy.output / folder / "statistics.json").write_text("damaged")

    result = run_job("promote", copy.config, bundle=str(copy.output / second.bundle))

    assert result["notes"][0] == "The gate drift was left out: the current model's bundle is damaged."


def test_a_days_summary_is_not_reused_in_another_zone(spark, tmp_path):
    hours = np.datetime64("2026-03-01T00", "us") + np.arange(4 * 24) * np.timedelta64(1, "h")
    write_deltalake(
        tmp_path / "clicks", pa.table({"ts": hours, "x": np.arange(len(hours)), "y": np.arange(len(hours)) % 2})
    )

    def summary_in(zone):
        window = {"time": "ts", "days": 1, "date": "2026-03-04", "zone": zone}
        workspace = Workspace(load_config(write_config(tmp_path, source="clicks", split={}, window=window)), spark)
        return ensure_day_summary(workspace, SourceDays(workspace), date(2026, 3, 2))

    in_utc = summary_in("UTC")
    in_tokyo = summary_in("Asia/Tokyo")

    assert key_of(in_tokyo) == key_of(in_utc)  # each day has 24 of the file's rows
    assert summary_in("UTC") == in_utc != in_tokyo
