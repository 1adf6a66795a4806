from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fieldwise import InputError, Statistics

BIG = 2**53


def fit(values, **settings):
    return Statistics.fit({"c": values}, categorical=["c"], **{"min_count": 1} | settings)


def ids(stats, values):
    return stats.ids({"c": values})[:, 0].tolist()


def test_ids_are_fixed_for_missing_and_unseen_values_and_then_follow_frequency():
    stats = fit(["b", "a", "c", "c", None, ""])

    assert ids(stats, [None, "", "new", "c", "a", "b", "None"]) == [0, 0, 1, 2, 3, 4, 1]
    assert stats.categorical["c"].missing == 2


def test_outer_spaces_are_no_part_of_a_category():
    assert ids(fit([" New York", "New York  "]), ["New York", "NewYork", "  "]) == [2, 1, 0]


def test_rare_values_and_those_past_the_cap_count_as_unseen():
    values = list("aaaabbbccd")

    assert ids(fit(values, min_count=2), list("abcd")) == [2, 3, 4, 1]
    assert ids(fit(values, max_size=2), list("abcd")) == [2, 3, 1, 1]


@pytest.mark.parametrize("wrap", [list, pa.array, lambda v: pd.Series(v, dtype="Int64"), lambda v: np.array(v, object)])
@pytest.mark.parametrize("settings", [{}, {"hash": {"c": 1_000_000}}])
def test_large_ids_never_pass_through_a_float(wrap, settings):
    values = [BIG, BIG + 1, None]
    stats = fit(wrap(values), **settings)

    assert len(set(ids(stats, wrap(values)))) == 3
    assert ids(stats, wrap(values)) == ids(stats, [str(BIG), str(BIG + 1), None])


def test_an_id_that_a_float_has_rounded_is_refused():
    with pytest.raises(InputError, match=r"'c' holds the id 9007199254740992 as a float.*Int64"):
        ids(fit([BIG, BIG + 1]), pd.Series([BIG + 1, None]))


@pytest.mark.parametrize("trained", [[7], [7.0], ["7"], ["7.0"]])
@pytest.mark.parametrize("served", [[7], pd.Series([7, None]), ["7"], ["7.00"], np.float32([7])])
def test_a_whole_number_has_one_id_however_it_is_held(trained, served):
    assert ids(fit(trained), served)[0] == 2


def test_what_pandas_makes_of_a_csv_column_finds_the_token_that_training_read():
    assert ids(fit(["01234", "1.50"]), [1234, 1.5, 99]) == [2, 3, 1]
    assert ids(fit(["TRUE", "TRUE", "False"]), [True, False]) == [2, 3]
    with pytest.raises(InputError, match="Pass it as text"):
        ids(fit(["07", "007"]), [7])


def test_hashing_is_murmur3_with_seed_42():
    from sklearn.utils import murmurhash3_32

    tokens = ["a", "ünï", "12345"]
    expected = [2 + murmurhash3_32(token, 42, positive=True) % 100 for token in tokens]

    assert ids(fit(["z"], hash={"c": 100}), [*tokens, "", None]) == [*expected, 0, 0]


def test_times_and_decimals_have_one_token_in_any_unit():
    days = np.array(["2026-01-01", "2026-01-01", "2026-01-02"], "M8[D]")
    decimals = pa.array([Decimal(0), Decimal(0), Decimal(1)], pa.decimal128(38, 10))

    assert ids(fit(pa.array(days)), pd.Series(days.astype("M8[ns]"))) == [2, 2, 3]
    assert ids(fit(pa.array(days.astype("M8[us]") + 1, pa.timestamp("us", "UTC"))), days.astype("M8[ns]") + 1000) == [
        2,
        2,
        3,
    ]
    assert ids(fit(decimals), [0, 1]) == [2, 3]


def test_a_hashed_field_ignores_the_zeros_that_pandas_would_drop():
    stats = fit(["z"], hash={"c": 1000})

    assert ids(stats, ["007", "02139", "00"]) == ids(stats, [7, 2139, 0])
