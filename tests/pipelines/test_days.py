"""Which rows make a day, and when a day counts as changed."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.config.settings import WindowSettings
from fieldwise.data.window import Window
from fieldwise.errors import NotReadyError
from fieldwise.store.releases import DayRecord, Release
from jobs.nightly.days import SourceDays
from jobs.nightly.lineage import parent_of
from jobs.workspace import Workspace
from tests.helpers import write_config

pytestmark = pytest.mark.usefixtures("spark")

WINDOW = {"time": "ts", "days": 1, "zone": "America/New_York", "date": "2026-03-10", "min_share": 0}
EIGHTH, NINTH = date(2026, 3, 8), date(2026, 3, 9)
# New York's 8th of March 2026 has 23 hours: from 05:00 UTC to 04:00 UTC.
MOMENTS = [datetime(2026, 3, *parts) for parts in ((8, 4, 59, 59), (8, 5), (9, 3, 59, 59, 999_999), (9, 4), (10, 4))]
DATES = [date(2026, 3, day) for day in (7, 8, 8, 9, 10)]


def days_of(folder, source):
    return SourceDays(Workspace(load_config(write_config(folder, source=source, split={}, window=WINDOW))))


def values_of(source_days, day):
    scan = source_days.rows_of([day]).scan(["x"])
    batches = lambda _, blocks: (batch for block in blocks for batch in block.select(["x"]).to_batches())  # noqa: E731
    return sorted(row["x"] for row in scan.map(batches, pa.schema([("x", pa.int64())])).collect())


@pytest.mark.parametrize(
    "times",
    [
        pa.array([moment.replace(tzinfo=UTC) for moment in MOMENTS]),
        pa.array(MOMENTS),
        pa.array(MOMENTS, pa.timestamp("ns")),
        pa.array(DATES),
        pa.array(map(str, DATES)),
    ],
    ids=lambda times: str(times.type),
)
def test_a_day_runs_from_midnight_to_midnight_in_the_stated_zone(tmp_path, times):
    source_days = days_of(tmp_path, pa.table({"ts": times, "x": range(5), "y": [0] * 5}))

    assert {day: listed.rows for day, listed in source_days.days.items()} == {EIGHTH: 2, NINTH: 1}
    assert values_of(source_days, EIGHTH) == [1, 2]


@pytest.mark.parametrize(
    ("times", "message"),
    [([None, EIGHTH], "1 values that are empty"), (["8/3/2026", ""], "2 values that are"), ([1, 2], "holds bigint")],
)
def test_a_row_without_a_readable_day_is_not_dropped_silently(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        assert days_of(tmp_path, pa.table({"ts": times, "x": [1, 2], "y": [0, 1]})).days


@pytest.mark.slow
def test_a_deletion_vector_changes_only_its_own_day_and_a_renamed_column_every_summary(spark, tmp_path):
    table = f"delta.`{tmp_path / 'clicks'}`"
    properties = "'delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name'"
    rows = "SELECT date_add(DATE'2026-03-08', int(id / 3)) AS ts, id AS x, -id AS z, 0 AS y FROM range(0, 6, 1, 1)"
    spark.sql(f"CREATE TABLE {table} USING delta TBLPROPERTIES ({properties}) AS {rows}")
    before = days_of(tmp_path, "clicks")
    assert before.days

    spark.sql(f"DELETE FROM {table} WHERE x = 1")
    deleted = days_of(tmp_path, "clicks")

    assert [before.fingerprint([day]) == deleted.fingerprint([day]) for day in (EIGHTH, NINTH)] == [False, True]
    assert values_of(deleted, EIGHTH) == [0, 2]

    for old, new in (("x", "old"), ("z", "x")):
        spark.sql(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    assert days_of(tmp_path, "clicks").fingerprint([NINTH]) != before.fingerprint([NINTH])


def test_a_rewritten_partition_changes_its_day(tmp_path):
    def write(day, x):
        (folder := tmp_path / f"clicks/ts={day}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [x], "y": [0]}), folder / "part.parquet")

    write(EIGHTH, 1)
    write(NINTH, 2)
    before = days_of(tmp_path, "clicks").days
    write(NINTH, 3)
    after = days_of(tmp_path, "clicks")

    assert [before[day] == after.days[day] for day in (EIGHTH, NINTH)] == [True, False]
    assert values_of(after, NINTH) == [3]


def test_the_window_waits_for_labels_and_holds_out_its_newest_days():
    settings = {"days": 3, "test_days": 1, "label_delay_days": 2, "skip": "2026-03-06"}

    splits = Window(WindowSettings(**WINDOW | settings)).splits

    assert {day.day: split for day, split in splits.items()} == {3: "train", 4: "train", 5: "valid", 7: "test"}


def test_a_table_may_begin_within_the_window_but_not_lack_a_later_day():
    window = Window(WindowSettings(**WINDOW | {"days": 5}))
    window.check_arrived({EIGHTH: 1, NINTH: 1})

    for rows, absent in (({date(2026, 3, 6): 1, EIGHTH: 1, NINTH: 1}, "03-07"), ({NINTH: 1}, "03-08"), ({}, "03-08")):
        with pytest.raises(NotReadyError, match=absent):
            window.check_arrived(rows)


def test_no_run_starts_from_a_model_that_may_have_seen_its_held_out_days():
    def release(**keys):
        return Release("bundle", "id", "model", "report", 0.5, **keys)

    window = Window(WindowSettings(**WINDOW | {"valid_days": 3}))
    old, recent = (release(published_at=datetime(2026, 3, day, tzinfo=UTC)) for day in (7, 8))
    dated = release(newest_day=EIGHTH, days={"2026-03-07": DayRecord(fingerprint="", rows=1, split="train")})

    assert parent_of([old, recent, dated], window) is old
