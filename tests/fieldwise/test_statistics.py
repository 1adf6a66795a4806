import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fieldwise import InputError, Statistics


def fit(values, **settings):
    return Statistics.fit({"x": values}, numeric=["x"], **settings)


def inputs(stats, values):
    return stats.transform({"x": values})[:, 0]


def test_missing_values_enter_no_statistic():
    field = fit([1, 3, float("nan"), None, float("inf")])["x"].description().to_document()

    assert [field[key] for key in ("count", "missing", "mean", "std", "min", "max")] == [2, 3, 2, 1, 1, 3]


def test_inputs_are_centred_on_the_median_and_z_scores_on_the_mean():
    stats = fit([0, 1, 8])
    rows = {"x": [1, 8, None, -np.inf]}

    np.testing.assert_array_equal(stats.transform(rows), np.float32([[0], [7], [np.nan], [np.nan]]), strict=True)
    np.testing.assert_allclose(stats.standardize(rows)[:, 0], np.array([-2, 5, np.nan, np.nan]) / np.sqrt(38 / 3), 1e-6)


@pytest.mark.parametrize(("values", "oddity"), [([None, None], "always missing"), ([0.1] * 7, "constant")])
def test_a_field_without_information_is_named_and_keeps_its_place(values, oddity, caplog):
    stats = Statistics.fit({"x": values, "other": range(len(values))}, numeric=["x", "other"])

    assert f"{oddity}: 'x'" in caplog.text
    assert stats["x"].std == 0
    assert np.isfinite(stats.standardize({"x": [8.0], "other": [0]})).tolist() == [[True, True]]


def test_a_large_offset_costs_no_precision():
    values = 1.7e9 + np.arange(3)
    stats = fit(values)

    assert stats["x"].std ** 2 == pytest.approx(2 / 3, rel=1e-12)
    assert inputs(stats, values).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("outliers", [[9999999999], [-9999999999], [9999999999, -9999999999]])
def test_an_outlier_does_not_merge_small_values(outliers):
    assert np.diff(inputs(fit([*range(6)] * 100 + outliers), range(6))).tolist() == [1] * 5


def test_timestamps_among_zeros_stay_apart():
    stamps = (1.7e9 + np.arange(3)).tolist()
    stats = fit([0] * 1000 + stamps)

    assert len(set(inputs(stats, [0, *stamps]))) == 4
    assert stats["x"].oddity is None


def test_a_field_that_no_centre_can_save_is_named(caplog):
    fit([*range(6)] * 100 + (1.7e9 + np.arange(3)).tolist())

    assert "float32 merges some of its distinct values: 'x'" in caplog.text


def test_a_frequent_value_has_a_bin_to_itself_and_the_other_bins_share_the_rest():
    edges = fit([0] * 970 + list(range(1, 31)))["x"].edges(16)

    assert edges.tolist() == [0, *np.arange(0.5, 29, 2), 30]


def test_a_frequent_value_in_the_middle_is_cut_off_on_both_sides():
    values = np.concatenate([np.random.default_rng(0).normal(size=50_000), np.zeros(50_000)])
    edges = fit(values)["x"].edges(17)
    rows = np.histogram(values, edges)[0]

    assert rows[8] == 50_000
    np.testing.assert_allclose(np.delete(rows, 8), 50_000 / 16, rtol=0.03)


def test_negative_zero_is_zero():
    assert fit([-0.0, 0.0, -0.0, 1.0])["x"].edges(16).tolist() == [0, 0.5, 1]


def test_the_published_rule_drops_duplicate_quantiles():
    field = fit([0, 0, 0, 0, 0, 1, 2, 4, 8])["x"]

    assert field.edges(4, "published").tolist() == [0, 2, 8]
    assert (field.mean, field.std) == pytest.approx((1.666667, 2.581989))


def test_tree_edges_follow_the_label():
    stats = Statistics.fit({"x": range(1, 7), "y": [0, 0, 0, 0, 1, 1]}, numeric=["x"], label="y")

    assert stats["x"].edges(2, "tree", leaf_rows=1).tolist() == [1, 4.5, 6]


def test_tree_edges_are_those_of_scikit_learn():
    from sklearn.tree import DecisionTreeClassifier

    generator = np.random.default_rng(0)
    x = generator.integers(0, 500, 20_000)
    y = generator.random(len(x)) < 0.5 + 0.4 * np.sin(x / 40)
    tree = DecisionTreeClassifier(max_leaf_nodes=12, min_samples_leaf=64).fit(x[:, None], y).tree_

    edges = Statistics.fit({"x": x, "y": y}, numeric=["x"], label="y")["x"].edges(12, "tree")

    assert edges[1:-1].tolist() == sorted(tree.threshold[tree.children_left >= 0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sentinels_are_missing_in_either_precision(dtype):
    values = np.array([1, 3, -999.9, 9999999999], dtype)
    stats = fit(values, sentinels={"*": [-999.9], "x": 9999999999})

    assert (stats["x"].count, stats["x"].mean) == (2, 2)
    assert np.isnan(inputs(stats, values)).tolist() == [False, False, True, True]


def test_filling_with_zero_is_an_option():
    stats = fit([3, None, 6], fill_missing=0)

    assert (stats["x"].mean, inputs(stats, [None]).tolist()) == (3, [-3])


def test_values_too_large_to_square_are_refused_but_are_finite_at_serving():
    with pytest.raises(InputError, match=r"'x' holds 1.7e\+308.*sentinels"):
        fit([1, 1.7e308])
    assert np.isfinite(inputs(fit([1, 2]), [1.7e308, -1.7e308])).all()


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 0],
        [True, None, False],
        ["1", "NA", " 0.0 "],
        ["TRUE", "\\N", "false"],
        [1.0, pd.NA, "0"],
        [Decimal("1.00"), None, Decimal("0.00")],
        np.ma.masked_array([1, 5, 0], [False, True, False]),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series(["1", None, "0"], dtype="category"),
        pa.chunked_array([[1], [None, 0]], pa.uint8()),
        pa.array(["1e0", "?", "-0"], pa.string_view()),
    ],
    ids=lambda values: type(values).__name__,
)
def test_any_way_of_holding_numbers_gives_the_same_statistics(column):
    assert fit(column).id == fit([1.0, np.nan, 0.0]).id


@pytest.mark.parametrize("text", ["oops", "1,5", "12345f", "68e1234", "0x10", "1_000"])
def test_text_that_is_no_number_is_never_taken_for_missing(text):
    with pytest.raises(InputError, match=f"'x' has 2 of 3 values .* such as '{text}'"):
        fit(["1", text, text])


def test_patterns_pass_over_other_roles_and_the_narrower_one_wins():
    rows = {"y": [0], "a": [1], "C1": ["u"], "w[0]": [2], "Unnamed: 0": [0], "__index_level_0__": [0]}
    stats = Statistics.fit(rows, numeric=["w[0]", "*"], categorical=["C*"], label="y")

    assert (list(stats.numeric), list(stats.categorical)) == (["w[0]", "a"], ["C1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"numeric": ["prize"]}, "Did you mean 'price'"),
        ({"numeric": "price"}, "must be a list"),
        ({"numeric": ["y"], "label": "y"}, "which is the label"),
        ({"numeric": ["price"], "categorical": ["price"]}, "both"),
        ({"numeric": ["price"], "min_cout": 1}, "Did you mean 'min_count'"),
        ({"numeric": ["y"], "label": "price"}, "'price' has 1 of 1 values .* such as 5"),
        ({}, "0 fields"),
    ],
)
def test_a_bad_fit_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        Statistics.fit({"price": [5], "y": [1]}, **arguments)


def test_stored_statistics_load_whole_and_an_edit_is_noticed(tmp_path):
    rows = {"x": np.random.default_rng(0).normal(size=10_000), "c": ["a", "b"] * 5000}
    stats = Statistics.fit(rows, numeric=["x"], categorical=["c"], sentinels={"x": [5]})
    stats.save(tmp_path)
    loaded = Statistics.load(tmp_path)

    assert loaded.id == stats.id
    assert loaded["x"].edges(100).tolist() == stats["x"].edges(100).tolist()

    document = json.loads((tmp_path / "statistics.json").read_text())
    document["numeric"]["x"]["center"] += 1
    (tmp_path / "statistics.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="do not match their id"):
        Statistics.load(tmp_path)

    (tmp_path / "statistics.json").write_text(json.dumps(document | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Statistics.load(tmp_path)
