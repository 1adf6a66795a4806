"""`current_date` in `source.where` is the day on which the source was pinned."""

from dataclasses import replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise.config.settings import SourceSettings
from pipelines.sources.snapshot import pin_path
from pipelines.sources.source import open_table
from pipelines.sources.where import with_fixed_date

BEFORE_MIDNIGHT = datetime(2026, 3, 8, 23, 59, tzinfo=UTC)


@pytest.mark.parametrize("today", ["current_date", "CURRENT_DATE( )", "curdate()"])
def test_a_job_that_passes_midnight_keeps_its_rows_and_its_fingerprint(spark, tmp_path, today):
    location = str(tmp_path / "days.parquet")
    pq.write_table(pa.table({"day": [date(2026, 3, day) for day in (7, 8, 9)]}), location)
    pinned_now = pin_path(SourceSettings(path=location, where=f"day >= {today}"), location)

    pinned_then = replace(pinned_now, pinned_at=BEFORE_MIDNIGHT)

    assert pinned_then.fingerprint != pinned_now.fingerprint
    assert open_table(lambda: spark, pinned_then).scan(["day"]).to_frame().count() == 2


@pytest.mark.parametrize(
    "where", ["a = 'it\\'s current_date'", "`current_date` > 0", "a.current_date > current_date_utc", "a -- curdate()"]
)
def test_other_uses_of_the_word_are_left_alone(where):
    assert with_fixed_date(where, BEFORE_MIDNIGHT, ["a"]) == where


def test_a_column_of_that_name_stays_a_column():
    fixed = with_fixed_date("current_date < current_date()", BEFORE_MIDNIGHT, ["Current_Date"])

    assert fixed.startswith("current_date < CAST(")
