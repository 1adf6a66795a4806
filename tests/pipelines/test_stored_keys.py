"""Results that the first release stored are reused if it read their source rightly, and only then."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise.config.settings import WindowSettings
from fieldwise.data.window import Window
from fieldwise.store import storage
from pipelines.days import RowsOfDays, list_days
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.source import stored_schema
from pipelines.sources.spark_rows import SparkRows
from tests.sources import EVERY_ROW, numbered, opened, pinned, scanned

PLAIN = numbered(x=[1.5], ts=np.array(["2026-03-08"], "M8[ns]"))
LEGACY = PLAIN.replace_schema_metadata({"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": ""})
WINDOW = Window(WindowSettings(time="ts", days=1, date="2026-03-10"))
EIGHTH, NINTH = date(2026, 3, 8), date(2026, 3, 9)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            pq.write_table(content, folder / name)


@pytest.mark.parametrize(
    ("files", "options", "is_kept"),
    [
        ({"day=2026-03-08/hour=7/city=a%20b/a.parquet": PLAIN}, {}, True),
        ({"city=S%C3%A3o/a.parquet": PLAIN}, {}, False),
        ({"agent=007/a.parquet": PLAIN}, {}, False),
        ({"a.parquet": numbered(wait=np.array([1], "m8[s]"))}, {}, False),
        ({"a.parquet": LEGACY}, {}, False),
        ({"a.parquet": LEGACY.drop_columns("ts")}, {}, True),
        ({"1.csv": "x,y,z\n1,0,2\n", "2.csv": 'y,x\n1,"C:\\"\n'}, {}, True),
        ({"1.csv": "x,y\n1,0\n", "2.csv": "x,y,z\n1,0,2\n"}, {}, False),
        ({"day=1/a.csv": "x,y\n1,0\n"}, {}, False),
        ({"a.csv": 'x,y\n"a\\"b",0\n'}, {}, False),
        ({"a.csv": 'x,y\n"a\\"b",0\n'}, {"escape": "\\"}, True),
        ({"a.csv": "x,y\na\\b,0\n"}, {"escape": "\\"}, False),
        ({"a.json": '{"y": 1}'}, {}, True),
        ({"day=1/a.json": '{"y": 1}'}, {}, False),
    ],
)
def test_a_source_keeps_its_key_unless_it_was_misread(tmp_path, files, options, is_kept):
    write(tmp_path, files)
    snapshot = pinned(tmp_path, options=options)
    pins = (snapshot.name, snapshot.format, None, "", snapshot.files)
    first_key = storage.digest(pins, None, None, snapshot.source.options.model_dump())

    assert (snapshot.fingerprint == first_key) == is_kept


def as_first_read(spark, folder, partitions):
    """Spark was left to find the types."""
    return ParquetFiles(SparkRows(spark.read.option("mergeSchema", True).parquet(str(folder))), partitions)


def test_days_that_were_read_rightly_keep_their_keys(spark, tmp_path):
    rows = numbered(
        ts=[EIGHTH, NINTH],
        hour=[7, 10],
        city=["a b", "é"],
        x=pa.array([1, 2], pa.uint8()),
        seen=[datetime(2026, 3, 8)] * 2,
        empty=[None, None],
    )
    frame = spark.createDataFrame(rows.drop_columns(["x", "empty"])).withMetadata("seen", {"comment": "first seen"})
    frame.write.partitionBy("ts", "hour", "city").parquet(str(tmp_path / "spark"))
    pq.write_to_dataset(rows, tmp_path / "arrow", partition_cols=["ts", "hour"])

    for folder, partitions in (("spark", ["ts", "hour", "city"]), ("arrow", ["ts", "hour"])):
        before, now = as_first_read(spark, tmp_path / folder, partitions), opened(spark, tmp_path / folder)

        assert now.columns == before.columns
        assert stored_schema(now, now.columns) == stored_schema(before, now.columns)
        assert list_days(now, WINDOW, False) == list_days(before, WINDOW, False)


def test_only_what_was_misread_changes_a_days_key(spark, tmp_path):
    files = {f"ts={EIGHTH}/city=Oslo/a.parquet": numbered(wait=np.array([1], "m8[s]"))}
    write(tmp_path, files | {f"ts={NINTH}/city=S%C3%A3o/a.parquet": numbered(wait=np.array([1], "m8[s]"))})
    tables = as_first_read(spark, tmp_path, ["ts", "city"]), opened(spark, tmp_path)

    before, now = (list_days(table, WINDOW, False) for table in tables)

    assert [before[day] == now[day] for day in (EIGHTH, NINTH)] == [True, False]
    assert scanned(RowsOfDays(tables[1], WINDOW, {NINTH: now[NINTH]}), ["city"])["city"].to_pylist() == ["São"]
    assert stored_schema(tables[0], ["y"]) == stored_schema(tables[1], ["y"])
    assert stored_schema(tables[0], ["wait"]) != stored_schema(tables[1], ["wait"])


@pytest.mark.parametrize("where", [None, EVERY_ROW])
def test_a_new_day_in_another_unit_leaves_the_earlier_days_as_they_were(spark, tmp_path, where):
    write(tmp_path, {"a é+%.parquet": numbered(ts=np.array(["2026-03-07", "2026-03-08"], "M8[ns]"))})
    before = list_days(opened(spark, tmp_path, where=where), WINDOW, False)
    write(tmp_path, {"b.parquet": numbered(2, ts=np.array(["2026-03-09"], "M8[us]"))})
    table = opened(spark, tmp_path, where=where)

    after = list_days(table, WINDOW, False)

    assert after[EIGHTH] == before[EIGHTH]
    for day, rows in ((EIGHTH, [1]), (NINTH, [2])):
        assert scanned(RowsOfDays(table, WINDOW, {day: after[day]}), ["row"])["row"].to_pylist() == rows
