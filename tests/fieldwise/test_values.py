"""A value means in serving what it meant in training, or is refused by name. The data is synthetic."""

import enum
import json
import pickle
import shutil
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldwise import InputError, Scorer, Statistics
from fieldwise.data.numbers import to_numbers
from tests.training.test_export import build, export

AN_ID = UUID("abcdef00-0000-4000-8000-000000000001")
Shop = enum.Enum("Shop", {"NORTH": "north"})
TextShop = enum.Enum("TextShop", {"NORTH": "north"}, type=str)

TRAIN = {
    "count": np.array([1, 2, 99999999, 100000000]),
    "single": np.array([1, 2, 3, 99999999], np.float32),
    "half": np.array([1, 2, 3, -9999], np.float16),
    "double": np.array([1, 2, -10000, -9999], np.float64),
    "zip": ["007", "a", "1.5", "2.25"],
    "flag": [True, False, True, True],
    "hour": [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (0, 10, 10, 11)],
}
SENTINELS = {"count": [99999999], "single": [99999999], "half": [-9999], "double": [-9999]}
STATS = Statistics.fit(TRAIN, list(SENTINELS), ["zip", "flag", "hour"], min_count=1, sentinels=SENTINELS)


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    loaded = export(folder, build(STATS, {}), STATS)
    shutil.rmtree(folder)
    return loaded


def fit_category(values, **settings):
    return Statistics.fit({"c": values}, categorical=["c"], min_count=1, **settings)


def ids(stats, values):
    return stats.ids({"c": values})[:, 0].tolist()


@pytest.mark.parametrize("convert", [pd.DataFrame.to_dict, lambda frame: json.loads(frame.astype(str).to_json())])
def test_a_dict_of_dicts_is_refused_rather_than_scored_by_its_index(scorer, convert):
    rows = convert(pd.DataFrame(TRAIN))

    with pytest.raises(InputError, match=r"'count' is a dict.*to_dict\(\"list\"\)"):
        scorer.predict(rows)
    with pytest.raises(InputError, match="'count' is a dict"):
        Statistics.fit(rows, numeric=["count"])


@pytest.mark.parametrize(
    ("scale", "sentinel"), [(9, "-999"), (9, "-999999"), (6, "-99.9"), (1, "999.9"), (18, "-999"), (30, "-99.9")]
)
def test_a_sentinel_is_found_among_decimals(scale, sentinel):
    column = pa.array([Decimal(10), None, Decimal(20), Decimal(sentinel)], pa.decimal128(38, scale))

    field = Statistics.fit({"x": column}, numeric=["x"], sentinels={"x": [float(sentinel)]})["x"]

    assert (field.count, field.mean) == (2, 15)


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**20), 10**20), st.integers(0, 30))
def test_a_decimal_becomes_the_nearest_float(digits, scale):
    value = Decimal(digits).scaleb(-scale)

    assert to_numbers(pa.array([0, value], pa.decimal128(38, scale))[1:], "x").tolist() == [float(value)]


def test_a_sentinel_is_compared_in_the_columns_own_type():
    assert {name: field.summary.values.tolist() for name, field in STATS.numeric.items()} == {
        "count": [1, 2, 100000000],
        "single": [1, 2, 3],
        "half": [1, 2, 3],
        "double": [-10000, 1, 2],
    }


@pytest.mark.parametrize(
    "convert", [dict, pd.DataFrame, pa.table, lambda rows: pa.table(rows).to_pydict()], ids=lambda call: call.__name__
)
def test_what_was_missing_in_training_is_missing_in_serving_and_nothing_else(scorer, convert):
    (inputs,) = scorer.run(convert(TRAIN), ["inputs"])

    assert np.argwhere(np.isnan(inputs)).tolist() == [[2, 0], [3, 1], [3, 2], [3, 3]]


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, pa.table, lambda rows: {n: list(v) for n, v in rows.items()}])
def test_a_sentinel_is_found_in_a_shorter_float_than_training_saw(scorer, convert):
    rows = TRAIN | {"count": np.float32([1, 2, 3, 99999999]), "double": np.float16([-9999, 1, 2, 3])}

    (inputs,) = scorer.run(convert(rows), ["inputs"])

    assert np.isnan(inputs[:, [0, 3]]).T.tolist() == [[False, False, False, True], [True, False, False, False]]


def test_statistics_of_format_1_keep_their_id_and_what_they_took_for_missing(tmp_path):
    Statistics.fit({"x": np.float32([1, 2, 99999999])}, ["x"], sentinels={"x": [99999999]}).save(tmp_path)
    document = json.loads((tmp_path / "statistics.json").read_text())
    del document["numeric"]["x"]["rounded_sentinels"]
    (tmp_path / "statistics.json").write_text(
        json.dumps(document | {"format_version": 1, "stats_id": "ff341cbc9231d2fe"})
    )

    assert np.isnan(Statistics.load(tmp_path).transform({"x": [100000000, 5]}))[:, 0].tolist() == [True, False]


def test_frozen_statistics_outlast_a_change_of_the_columns_type():
    def fit(values):
        return Statistics.fit({"x": values}, ["x"], sentinels={"x": [99999999]})

    earlier = fit(np.float32([1, 2]))

    assert fit([5, 6]).frozen_to(earlier, 10).id == earlier.id


@pytest.mark.parametrize(
    ("trained", "served"),
    [
        ([False, True], [0, 1]),
        ([False, True], [0.0, 1.0]),
        ([False, True], ["0", "1"]),
        (["0", "1"], [False, True]),
        (["1.5", "2.25"], [Decimal("1.5"), Decimal("2.25")]),
        (["1.5", "2.25", "3"], pa.array([Decimal("1.5"), Decimal("2.25"), Decimal(3)], pa.decimal128(9, 4))),
        (pa.array([Decimal("1.5")], pa.decimal128(9, 2)), [1.5]),
        (["0.0000001"], [Decimal("0.0000001")]),
        (["1e-05", "1.0E3"], [0.00001, 1000.0]),
        (np.float32([0.1]), [float(np.float32(0.1))]),
        ([0.123456789], np.float32([0.123456789])),
        (["0.1"], np.float16([0.1])),
        (["007", "a"], [7, "a"]),
        (["007", str(2**70)], [7, 2**70]),
        (["00012345678901234567"], [12345678901234567]),
        (["2026-01-01T10:00:00Z"], pd.Series(pd.to_datetime(["2026-01-01T10:00:00Z"]))),
        (["2026-01-01T12:00:00+02:00"], [datetime(2026, 1, 1, 5, tzinfo=timezone(timedelta(hours=-5)))]),
        (["2026-01-01 00:00:00", "2026-01-01 05:00:00"], [date(2026, 1, 1), datetime(2026, 1, 1, 5)]),
        ([20260101], [date(2026, 1, 1)]),
        ([datetime(2026, 1, 1, 10), datetime(2026, 1, 2)], ["2026-01-01T10:00:00Z", "2026-01-02 00:00:00"]),
        ([date(2026, 1, 1), date(2026, 1, 2)], [np.datetime64("2026-01-01"), np.datetime64("2026-01-02T00")]),
        (["10:00:00", "11:30"], [time(10), time(11, 30)]),
        (pa.array([90], pa.duration("s")), pd.Series([timedelta(seconds=90)])),
        (["north", "7"], [TextShop.NORTH, 7]),
        ([str(AN_ID)], [AN_ID]),
        ([AN_ID.hex.upper()], pa.array([AN_ID.bytes], pa.uuid())),
        (["(0, 5]", "(5, 10]"], pd.cut(pd.Series([1, 9]), [0, 5, 10])),
        (["a", "b"], ["a", b"b"]),
    ],
    ids=lambda values: f"{values!r:.30}",
)
def test_a_category_in_another_type_finds_its_trained_id_in_any_batch(trained, served):
    stats = fit_category(trained)
    expected = ids(stats, trained)

    assert min(expected) >= 2
    assert ids(stats, served) == expected
    assert [ids(stats, served[row : row + 1])[0] for row in range(len(served))] == expected
    if isinstance(served, list):
        assert ids(stats, [*served, "other", None, float("nan"), Decimal("9.125")]) == [*expected, 1, 0, 0, 1]


def test_text_is_still_matched_as_written():
    stats = fit_category(["007", "2.10", "true", "12e3"])

    assert ids(stats, ["7", "2.1", "1", 12000]) == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("trained", "served", "message"),
    [
        (["north"], [Shop.NORTH], "Enum Shop"),
        (["yes", "no"], [True], "came as booleans"),
        (["01/02/2026"], [date(2026, 1, 2)], "came as times"),
        ([1767261600], [datetime(2026, 1, 1, 10)], "came as times"),
        (["10 am"], [time(10)], "came as times of day"),
        ([90000], [timedelta(seconds=90)], "came as durations"),
        (["2.10", "2.100"], [2.1], "told '2.10', '2.100' apart"),
        (["2026-01"], pd.Series(pd.period_range("2026-01", periods=1, freq="M")), "Periods"),
        (["2026-01"], pa.array(pd.Series(pd.period_range("2026-01", periods=1, freq="M"))), "no category"),
        (["a"], [object()], "objects of the type object"),
        (["a"], [["a", 1]], "objects of the type list"),
        (["a"], {"a"}, "is a set"),
    ],
)
def test_a_category_whose_trained_spelling_is_unknown_is_refused_by_name(trained, served, message):
    with pytest.raises(InputError, match=f"'c'.*{message}"):
        ids(fit_category(trained), served)


@pytest.mark.parametrize(
    ("trained", "served"),
    [
        ([False, True], [0, 1]),
        (["0", "1"], [False, True]),
        (["1.5", "2.25"], pa.array([Decimal("1.5"), Decimal("2.25")], pa.decimal128(9, 3))),
        (pa.array([Decimal("1.5"), Decimal("2.25")], pa.decimal128(9, 2)), [Decimal("1.50"), 2.25]),
        (["2026-01-01 10:00:00", "10:00:00"], [datetime(2026, 1, 1, 10), time(10)]),
        ([str(AN_ID)], [AN_ID]),
    ],
)
def test_a_hashed_category_in_another_type_finds_its_bucket(tmp_path, trained, served):
    fit_category(trained, hash={"c": 1_000_000}).save(tmp_path)
    stats = Statistics.load(tmp_path)

    assert ids(stats, served) == ids(stats, trained)


@pytest.mark.parametrize(
    ("trained", "served"),
    [(["1.50"], [1.5]), (["2026-01-01T10:00:00Z"], [datetime(2026, 1, 1, 10)]), ([AN_ID.hex], [AN_ID])],
)
def test_a_hashed_category_that_training_spelt_otherwise_is_refused(trained, served):
    with pytest.raises(InputError, match=r"'c' came as .* it is hashed"):
        ids(fit_category(trained, hash={"c": 1000}), served)


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize("zips", [[7, "a", Decimal("1.5"), 2.25], TRAIN["zip"]])
def test_the_scorer_reads_other_types_alike_in_small_and_large_requests(scorer, tmp_path, copies, zips):
    hours = [moment.isoformat() for moment in TRAIN["hour"]]
    served = TRAIN | {"zip": zips, "flag": ["1", "0", "true", "1"], "hour": hours, "count": [1, "2", None, 1e8]}
    served = {name: list(values) * copies for name, values in served.items()}

    pq.write_table(scorer.log_rows(served), tmp_path / "log.parquet")

    expected = np.tile(scorer.predict(TRAIN), copies)
    np.testing.assert_allclose(scorer.predict(served), expected, atol=1e-7)
    np.testing.assert_allclose(scorer.predict(pq.read_table(tmp_path / "log.parquet")), expected, atol=1e-7)


@pytest.mark.parametrize(
    "durations",
    [[timedelta(seconds=1)] * 4, np.ones(4, "m8[ms]"), [np.timedelta64(1, "h")] * 4, [1, 2, 3, timedelta(1)]],
    ids=repr,
)
def test_a_duration_is_no_number_in_training_or_in_serving(scorer, durations):
    with pytest.raises(InputError, match="'count' holds durations"):
        Statistics.fit({"count": durations}, numeric=["count"])
    for rows in (TRAIN | {"count": durations}, pd.DataFrame(TRAIN | {"count": durations})):
        with pytest.raises(InputError, match="'count' holds durations"):
            scorer.predict(rows)


@pytest.mark.parametrize("copies", [1, 16])
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.cast(pa.string_view()),
        lambda text: text.cast(pa.binary_view()),
        lambda text: pa.DictionaryArray.from_arrays(np.arange(len(text), dtype="u4"), text.cast(pa.string_view())),
        lambda text: pa.chunked_array([text[:1].dictionary_encode(), text[1:].dictionary_encode()]),
        pa.compute.run_end_encode,
    ],
    ids=["text view", "bytes view", "a polars Categorical", "two dictionaries", "run ends"],
)
def test_any_of_arrows_layouts_is_read(scorer, encode, copies):
    table = pa.concat_tables([pa.table(TRAIN)] * copies).combine_chunks()
    encoded = table.drop_columns("zip").append_column("zip", encode(table["zip"].chunk(0)))

    np.testing.assert_array_equal(scorer.predict(encoded), scorer.predict(table))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([Decimal(1), Decimal(2)], pa.decimal32(5, 2)),
        pa.array([Decimal(1), Decimal(2)], pa.decimal256(60, 2)),
        pd.Series([1, 2], dtype="Sparse[float]"),
        np.array([1, 2], ">i4"),
        np.array([1, 2], np.longdouble),
        range(1, 3),
    ],
    ids=["decimal32", "decimal256", "sparse", "big-endian", "long double", "range"],
)
def test_rare_kinds_of_numbers_are_read(column):
    assert Statistics.fit({"x": column}, ["x"])["x"].mean == 1.5
    assert ids(fit_category([1, 2]), column) == [2, 3]


@pytest.mark.parametrize("name", ["count", "zip"])
def test_text_that_is_no_unicode_is_refused_by_name(scorer, name):
    rows = pa.table(TRAIN).to_pydict() | {"flag": ["true"] * 4, "hour": [None] * 4}

    with pytest.raises(InputError, match=f"'{name}' holds text that is no valid Unicode"):
        scorer.predict(rows | {name: ["\udc80"] * 4})


def test_integer_column_names_count_as_their_text(tmp_path):
    frame = pd.DataFrame([[1.0, 10.0, 0], [3.0, 20.0, 1]])
    Statistics.fit(frame, numeric=[0, "*"], label=2).save(tmp_path)

    stats = Statistics.load(tmp_path)

    assert (stats.fields, stats.positives) == (["0", "1"], 1)
    assert stats.transform(frame).tolist() == [[-1, -5], [1, 5]]


def test_a_pickled_scorer_gives_the_same_scores_although_its_folder_is_gone(scorer):
    expected = scorer.predict(TRAIN)

    copy = pickle.loads(pickle.dumps(scorer))

    assert isinstance(copy, Scorer)
    np.testing.assert_array_equal(copy.predict(TRAIN), expected)
