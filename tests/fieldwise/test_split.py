from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest
from pydantic import TypeAdapter

from fieldwise import InputError
from fieldwise.config.run_config import Config
from fieldwise.data.split import Split
from fieldwise.data.split_description import SplitDescription


def split_codes(columns, split, **keys):
    rows = pa.table(columns)
    rows = rows.append_column("y", [[0] * len(rows)])
    config = Config.model_validate({"source": {"path": "p"}, "label": "y", "output": "o", "split": split} | keys)
    return Split.of(config, rows.column_names).assign(rows).tolist()


def test_a_hash_split_has_the_shares_asked_for_whatever_the_type_of_the_key():
    keys = np.arange(50_000)
    split = {"hash": ["k"], "valid": 0.2, "test": 0.1}
    by_number = split_codes({"k": keys}, split)

    np.testing.assert_allclose(np.bincount(by_number) / len(keys), [0.7, 0.2, 0.1], atol=0.01)
    assert split_codes({"k": keys.astype(str)}, split) == by_number
    assert split_codes({"k": keys.astype(float)}, {"valid": 0.2}, key=["k"]) == by_number


def test_the_hash_is_the_same_in_every_release():
    codes = split_codes({"k": list(range(12))}, {"hash": "k", "valid": 0.3, "test": 0.3})

    assert codes == [2, 1, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1]


def test_without_a_key_the_contents_are_hashed_whatever_their_types_and_roles():
    numbers = np.arange(2000) / 4
    words = [f"w{number % 7}" for number in range(2000)]
    as_floats = split_codes({"a": numbers, "b": -numbers, "c": words}, {}, numeric=["a", "b"])
    resaved = {"Unnamed: 0": numbers, "c": words, "b": (-numbers).astype(str), "a": numbers.astype("f4")}

    assert set(as_floats) == {0, 1, 2}
    assert split_codes(resaved, {}, numeric=["b"]) == as_floats


@pytest.mark.parametrize(
    "times",
    [
        [date(2026, 1, 7), date(2026, 1, 8), date(2026, 1, 9)],
        [datetime(2026, 1, 7, 23, 59, 59, 999999), datetime(2026, 1, 8), datetime(2026, 1, 9)],
        pa.array(np.array(["2026-01-07T23:59:59.999999999", "2026-01-08", "2026-01-09"], "M8[ns]")),
        pa.array([1767830399, 1767830400, 1767916800], pa.timestamp("s", "Asia/Tokyo")),
        ["2026-01-07", " 2026-01-08 00:00:00", "2026-01-09T00:00Z"],
        ["2026-01-08T00:59:59+01:00", "2026-01-07T19:00:00-05:00", "2026-01-09 00:00:00.123456789 UTC"],
    ],
)
def test_a_time_on_a_boundary_belongs_to_the_later_split(times):
    split = {"time": "t", "valid_from": date(2026, 1, 8), "test_from": "2026-01-09"}

    assert split_codes({"x": [0] * 3, "t": times}, split) == [0, 1, 2]


def test_numeric_times_take_numeric_boundaries():
    split = {"time": "t", "valid_from": 20260108, "test_from": 20260109}

    assert split_codes({"x": [0] * 3, "t": ["20260107", "20260108", "20260109"]}, split) == [0, 1, 2]


@pytest.mark.parametrize(
    ("values", "split", "message"),
    [
        (["train", "dev"], {"column": "t"}, "such as 'dev'"),
        (["train", None], {"column": "t"}, "such as an empty one"),
        (["2026-01-01", None], {"time": "t", "valid_from": "2026-01-02"}, "have no time"),
        (["01/02/2026", "2026-01-01"], {"time": "t", "valid_from": "2026-01-02"}, "such as '01/02/2026'"),
        (["2026-13-45", "2026-01-01"], {"time": "t", "valid_from": "2026-01-02"}, "2026-13-45"),
        ([1767830400, 1767830401], {"time": "t", "valid_from": "2026-01-02"}, "numbers in the unit"),
        ([date(2026, 1, 1)] * 2, {"time": "t", "valid_from": 20260102}, "as dates"),
    ],
)
def test_no_row_is_put_in_a_split_by_guesswork(values, split, message):
    with pytest.raises(InputError, match=message):
        split_codes({"x": [0, 0], "t": values}, split)


@pytest.mark.parametrize(
    ("split", "document"),
    [
        ({}, {"hash": "all columns but the label", "valid": 0.1, "test": 0.1}),
        ({"hash": "t", "test": 0}, {"hash": ["t"], "valid": 0.1, "test": 0.0}),
        ({"column": "t"}, {"column": "t"}),
        ({"time": "t", "valid_from": "2026-01-08"}, {"time": "t", "valid_from": "2026-01-08T00:00:00Z"}),
        ({"time": "t", "valid_from": 1, "test_from": 2}, {"time": "t", "valid_from": 1.0, "test_from": 2.0}),
    ],
)
def test_a_split_is_rebuilt_from_its_stored_description(split, document):
    config = Config.model_validate({"source": {"path": "p"}, "label": "y", "output": "o", "split": split})
    original = Split.of(config, ["x", "t", "y"])
    stored = TypeAdapter(SplitDescription).validate_python(document)

    rebuilt = Split.from_description(stored, "y", ["x", "t", "y"])

    assert original.description.to_document() == document
    assert (rebuilt.description, rebuilt.columns) == (original.description, original.columns)
