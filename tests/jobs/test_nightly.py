"""Two nights from end to end, and a third that is stopped. `test_daily.py` has the whole week."""

import pytest

from fieldwise import InputError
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
