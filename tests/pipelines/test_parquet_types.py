"""Each column of Parquet files has one type, and the values that were written."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldwise import InputError, Statistics
from tests.helpers import read_delta, run_job, write_config
from tests.sources import EVERY_ROW, assert_read_as, numbered, opened, readings, scanned

NOON = datetime(2026, 1, 8, 12)
TRACE = UUID("00112233-4455-6677-8899-aabbccddeeff")
# Each column in the first file, in the second, and as it is read.
DIFFERING = {
    "a null made floats": ([7], [1.5], [7.0, 1.5]),
    "no text": (["a"], [None], ["a", None]),
    "no text, as floats": (pa.array([None], pa.float64()), ["a"], [None, "a"]),
    "no ids, as floats": ([2**53 + 1], pa.array([None], pa.float64()), [2**53 + 1, None]),
    "never a value": ([None], [None], [None, None]),
    "widths": (pa.array([-1], pa.int8()), pa.array([2**32 - 1], pa.uint32()), [-1, 2**32 - 1]),
    "signs": ([-1], pa.array([2**64 - 1], pa.uint64()), [-1, 2**64 - 1]),
    "floats": (np.array([0.5], "f2"), np.array([0.1], "f4"), [0.5, float(np.float32(0.1))]),
    "scales": ([Decimal("1.5")], [Decimal("100.125")], [Decimal("1.5"), Decimal("100.125")]),
    "decimals and integers": ([Decimal("1.5")], [2**62], [Decimal("1.5"), 2**62]),
    "decimals and floats": ([Decimal("16777217")], np.array([0.5], "f4"), [16777217.0, 0.5]),
    "categories": (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
    "units": (
        pa.array([NOON], pa.timestamp("ns")),
        pa.array([NOON], pa.timestamp("ms")),
        [NOON.replace(tzinfo=UTC)] * 2,
    ),
    "dates and times": ([NOON.date()], [NOON], [NOON.replace(hour=0), NOON]),
    "durations": (np.array([90], "m8[s]"), np.array([90 * 10**9], "m8[ns]"), [timedelta(seconds=90)] * 2),
    "lists": ([[]], [["a"]], [[], ["a"]]),
    "structs": ([{"a": 1}], [{"a": 2, "b": "x"}], [{"a": 1, "b": None}, {"a": 2, "b": "x"}]),
}
UNKNOWN_TO_SPARK = {
    "uuid": (pa.array([None, TRACE.bytes], pa.uuid()), [None, str(TRACE)]),
    "time": (pa.array([time(9, 30), time(9, 30, 1, 250_000)], pa.time32("ms")), ["09:30:00", "09:30:01.250000"]),
    "half": (np.array([0.25, -9999], "f2"), [0.25, -10000]),
    "wide": (pa.array([Decimal(10**40), None], pa.decimal256(50)), [str(10**40), None]),
}


def write_files(folder, *tables):
    for index, table in enumerate(tables):
        pq.write_table(table, folder / f"{index}.parquet")


def test_daily_files_whose_types_differ_are_merged(spark, tmp_path):
    first, second, expected = ({name: forms[index] for name, forms in DIFFERING.items()} for index in range(3))
    write_files(tmp_path, numbered(0, price=[1], **first), numbered(1, PRICE=[2], later=["x"], **second))

    assert_read_as(spark, tmp_path, expected | {"price": [1, 2], "later": [None, "x"]})
    assert scanned(opened(spark, tmp_path, where="`a null made floats` < 2"), ["row"])["row"].to_pylist() == [1]


def test_types_that_spark_lacks_are_read_and_do_not_stop_its_reader(spark, tmp_path):
    write_files(tmp_path, numbered(x=[1, 2], **{name: stored for name, (stored, _) in UNKNOWN_TO_SPARK.items()}))

    assert_read_as(spark, tmp_path, {name: values for name, (_, values) in UNKNOWN_TO_SPARK.items()})
    assert_read_as(spark, tmp_path, {"x": [1, 2]})
    assert {rows["half"].type for rows in readings(spark, tmp_path, ["half"]).values()} == {pa.float16()}


def test_a_column_of_text_and_numbers_is_refused_only_where_it_is_used(spark, tmp_path):
    write_files(tmp_path, numbered(0, x=[1], code=[7]), numbered(1, x=[2], code=["a"]))

    assert_read_as(spark, tmp_path, {"x": [1, 2]})
    for where, column in ((None, "code"), (EVERY_ROW, "code"), ("code = 'a'", "x")):
        with pytest.raises(InputError, match=r"'code' holds int64 in .*0\.parquet, but string in .*1\.parquet"):
            opened(spark, tmp_path, where=where).scan([column])


@pytest.mark.parametrize("where", [None, EVERY_ROW])
def test_a_duration_is_refused_as_a_number_in_training_as_in_serving(spark, tmp_path, where):
    (tmp_path / "t").mkdir()
    write_files(tmp_path / "t", *(numbered(x=np.array([1], f"m8[{unit}]"), split=["train"]) for unit in ("s", "ns")))
    stats = Statistics.fit({"x": [1.0, 2.0]}, numeric=["x"])

    with pytest.raises(InputError, match=r"'x' holds .*duration"):
        run_job("stats", write_config(tmp_path, source={"path": "t", "where": where}))
    with pytest.raises(InputError, match=r"'x' holds .*duration"):
        stats.transform({"x": [timedelta(seconds=1)]})


@pytest.mark.slow
def test_odd_types_run_to_scores_that_carry_every_column(spark, tmp_path):
    random = np.random.default_rng(0)
    odd = {name: pa.concat_arrays([pa.array(stored)] * 100) for name, (stored, _) in UNKNOWN_TO_SPARK.items()}
    halves = random.normal(size=200).astype("f2")
    rows = numbered(x=halves, **odd)
    quick = {"model": {"backbone": {"name": "dnn", "hidden": [4]}, "dim": 2}, "train": {"epochs": 1}}
    config = write_config(tmp_path, source=rows, split={}, **quick)

    stats = run_job("stats", config, "split={valid: 0, test: 0}")
    bundle = run_job("export", config)["bundle"]
    run_job("score", config, input=str(tmp_path / "data.parquet"), output=str(tmp_path / "scores"), bundle=bundle)

    assert stats["numeric"]["x"]["mean"] == pytest.approx(halves.astype(float).mean())
    scores = read_delta(tmp_path / "scores").sort_by("row")
    assert scores["x"].to_pylist() == halves.tolist()
    assert scores["uuid"][1].as_py() == str(TRACE)


OLD_DATES = [date(1, 1, 1), date(1000, 2, 28), date(1000, 3, 1), date(1582, 10, 4), date(1582, 10, 15), None]
OLD_TIMES = [
    datetime(*parts, tzinfo=UTC) for parts in ((1, 1, 3), (1500, 3, 1, 2), (1800, 6, 1), (1899, 12, 1), (2026, 1, 8))
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "zone", "stored_as"),
    [
        ("parquet", "UTC", "INT96"),
        ("parquet", "America/Los_Angeles", "TIMESTAMP_MICROS"),
        ("parquet", "Asia/Tokyo", "INT96"),
        ("delta", "UTC", "INT96"),
    ],
)
def test_the_legacy_calendar_gives_the_dates_that_were_written(spark, tmp_path, format, zone, stored_as):
    written = {"day": OLD_DATES, "moment": [*OLD_TIMES, None], "local": [datetime(1000, 1, 1)] * 6}
    literals = [
        f"({row}, 1, {f'DATE {str(day)!r}' if day else 'NULL'}, {f'TIMESTAMP {str(moment)!r}' if moment else 'NULL'}, "
        f"TIMESTAMP_NTZ '{local}')"
        for row, (day, moment, local) in enumerate(zip(*written.values(), strict=True))
    ]
    writer = spark.newSession()
    writer.conf.set("spark.sql.session.timeZone", zone)
    writer.conf.set("spark.sql.parquet.outputTimestampType", stored_as)
    for kind in ("datetime", "int96"):
        writer.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", "LEGACY")
    rows = writer.sql(f"SELECT * FROM VALUES {', '.join(literals)} AS t(row, y, day, moment, local)")
    rows.coalesce(1).write.format(format).save(str(tmp_path / "t"))
    (file,) = (tmp_path / "t").glob("*.parquet")
    assert pq.read_table(file)["day"][1].as_py() == date(1000, 3, 5)

    found = readings(spark, tmp_path / "t", list(written))

    for reader in ("direct", "spark") if format == "delta" else found:
        assert found[reader].to_pydict() == written, reader
