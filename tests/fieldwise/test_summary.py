from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldwise.stats.edges import find_edges
from fieldwise.stats.summary import Summary, SummaryTree
from fieldwise.stats.thinning import MAX_RANK_ERROR, POINTS

SHAPES = {
    "sorted": lambda random, rows: np.arange(rows, dtype=float),
    "normal": lambda random, rows: random.normal(size=rows).astype(np.float32),
    "small ties": lambda random, rows: random.integers(0, rows // 5, rows).astype(float),
    "mostly zero": lambda random, rows: np.maximum(random.normal(size=rows) - 1, 0),
    "zipf": lambda random, rows: random.zipf(1.1, rows).astype(float),
}


def worst_miscount(summary, values):
    ordered = np.sort(values)
    estimated = np.concatenate([[0], summary.counts.cumsum()])[np.searchsorted(summary.values, ordered, "right")]
    return np.abs(estimated - np.searchsorted(ordered, ordered, "right")).max()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(SHAPES)), st.integers(10, 200_000), st.integers(1, 60), st.sampled_from([2, 8, 64, None]))
def test_the_stated_error_holds_for_any_partitioning_and_merge_order(shape, rows, parts, fan_in):
    random = np.random.default_rng(rows)
    values, labels = SHAPES[shape](random, rows), random.random(rows) < 0.2
    pieces = np.split(np.arange(rows), np.sort(random.integers(0, rows, parts - 1)))
    leaves = [Summary.of(values[piece], np.flatnonzero(labels[piece])) for piece in pieces]
    leaves = [Summary.from_bytes(leaves[place].to_bytes()) for place in random.permutation(parts)]
    if fan_in:
        tree = SummaryTree(fan_in)
        for leaf in leaves:
            tree.add(leaf)
        merged = tree.result()
    else:
        merged = reduce(lambda left, right: Summary.merge([left, right]), leaves)

    assert worst_miscount(merged, values) <= merged.error <= MAX_RANK_ERROR * rows
    assert (merged.count, merged.positives.sum()) == (rows, labels.sum())
    assert (merged.values[0], merged.values[-1]) == (values.min(), values.max())
    assert (np.diff(merged.values) > 0).all()
    assert (merged.positives <= merged.counts).all()
    assert merged.mean == pytest.approx(values.mean(dtype=float), rel=1e-9, abs=1e-12)
    assert merged.squares / rows == pytest.approx(values.var(dtype=float), rel=1e-9)


def test_a_summary_stays_small_and_edges_stay_within_a_thousandth():
    values = np.random.default_rng(0).lognormal(size=4_000_000)
    tree = SummaryTree(fan_in=8)
    for part in np.split(values, 200):
        tree.add(Summary.of(part))
    summary = tree.result()

    ranks = np.searchsorted(np.sort(values), find_edges(summary, 64, "quantile")) / len(values)

    assert len(summary.values) < 1.1 * POINTS
    np.testing.assert_allclose(ranks, np.linspace(0, 1, 65), atol=0.001)


def test_rare_values_beside_a_very_frequent_one_are_kept_exactly():
    values = np.concatenate([np.zeros(2_000_000), np.arange(1, 101)])

    summary = Summary.merge([Summary.of(part) for part in np.array_split(values, 3)])

    assert summary.values.tolist() == list(range(101))
    assert summary.error == 0


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([1, 1, 2, 3, 50, 1000]), min_size=2, max_size=80), st.integers(1, 40))
def test_edges_rise_strictly_from_the_minimum_to_the_maximum_and_leave_no_bin_empty(counts, bins):
    values = np.repeat(np.arange(len(counts), dtype=float), counts)

    edges = find_edges(Summary.of(values), bins, "quantile")

    assert (edges[0], edges[-1]) == (0, len(counts) - 1)
    assert min(bins, len(counts)) / 2 <= len(edges) - 1 <= bins
    assert (np.histogram(values, edges)[0] > 0).all()
