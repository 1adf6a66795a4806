"""Divide a sorted run of distinct values into groups of neighbours.

A cut `i` falls between the values `i - 1` and `i`. The values are described by `rows_before`: `rows_before[i]` is the
number of rows below value `i`, and `rows_before[-1]` is the number of all rows. For the counts [5, 1, 2], that is
[0, 5, 6, 8].
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]

MIN_GAIN = 1e-12  # a tree's split that gains less is rounding noise


def running_total(counts: Counts) -> Counts:
    """Return `rows_before` for these counts."""
    return np.concatenate([[0], np.cumsum(counts)])


def merge_cuts(some: Counts, others: Counts) -> Counts:
    """Return the sorted union. `numpy.union1d` hashes, which is ten times slower on sorted runs."""
    cuts = np.sort(np.concatenate([some, others]), kind="stable")
    return cuts[np.diff(cuts, prepend=-1) > 0]


def balanced_cuts(rows_before: Counts, groups: int) -> Counts:
    """Cut into at most `groups` groups. A frequent value gets one to itself, and the others have about equal rows."""
    value_count = len(rows_before) - 1
    if value_count <= groups:
        return np.arange(1, value_count)
    # The frequent values divide the run into stretches, each of which is then divided evenly.
    bounds = np.concatenate([[0], _cuts_around_frequent_values(np.diff(rows_before), groups), [value_count]])
    ranks = _ranks_to_cut_at(rows_before, bounds, groups)
    return merge_cuts(bounds, _nearest_cuts(rows_before, ranks))[1:-1]


def _frequent_values(counts: Counts, groups: int) -> Counts:
    """Return the indices of the values that fill a group by themselves.

    Setting such a value aside makes the other groups smaller, so further values may then fill one.
    """
    total = int(counts.sum())
    frequent = np.empty(0, np.int64)
    while True:
        other_rows = total - int(counts[frequent].sum())
        other_groups = groups - len(frequent)
        rows_per_group = (other_rows + other_groups - 1) // other_groups  # rounded up
        filling_a_group = np.flatnonzero(counts >= rows_per_group)
        if len(filling_a_group) <= len(frequent):
            return frequent
        frequent = filling_a_group


def _cuts_around_frequent_values(counts: Counts, groups: int) -> Counts:
    frequent = _frequent_values(counts, groups)
    most_frequent_first = frequent[np.argsort(-counts[frequent], kind="stable")]
    on_both_sides = np.stack([most_frequent_first, most_frequent_first + 1], axis=1).ravel()
    is_inner = (on_both_sides > 0) & (on_both_sides < len(counts))
    cuts, priority = np.unique(on_both_sides[is_inner], return_index=True)
    # Scattered frequent values cost two cuts each, so they may take only half of the other values' groups.
    max_cuts = (groups + len(frequent)) // 2
    return np.sort(cuts[np.argsort(priority)[:max_cuts]])


def _ranks_to_cut_at(rows_before: Counts, bounds: Counts, groups: int) -> NDArray[np.float64]:
    """Share out the spare cuts among the stretches between `bounds`, and return the rank at which each should fall."""
    rows = np.diff(rows_before[bounds])
    is_divisible = np.diff(bounds) > 1
    groups_to_share = groups - np.count_nonzero(~is_divisible)
    deserved_groups = rows * is_divisible / rows[is_divisible].sum() * groups_to_share

    # Every stretch is one group already. Rounding the running total hands out exactly the spare cuts.
    claims_before = running_total(np.maximum(deserved_groups - 1, 0))
    spare_cuts = groups - len(rows)
    cuts_before = np.rint(claims_before / max(claims_before[-1], 1e-9) * spare_cuts).astype(np.int64)
    cut_counts = np.diff(cuts_before)

    # For each cut: its stretch, and its number within that stretch, from 1.
    stretch = np.repeat(np.arange(len(rows)), cut_counts)
    number = np.arange(len(stretch)) - cuts_before[stretch] + 1
    return rows_before[bounds[stretch]] + rows[stretch] * number / (cut_counts[stretch] + 1)


def _nearest_cuts(rows_before: Counts, ranks: NDArray[np.float64]) -> Counts:
    above = np.searchsorted(rows_before, np.ceil(ranks).astype(np.int64))
    below = above - 1
    return np.where(ranks - rows_before[below] <= rows_before[above] - ranks, below, above)


class _Split(NamedTuple):
    """The best cut of the values from `start` to `stop`. A heap gives the split with the largest gain first."""

    negative_gain: float
    start: int
    cut: int
    stop: int


def tree_cuts(rows_before: Counts, positives_before: Counts, groups: int, min_rows: int) -> Counts:
    """Return the splits of a decision tree on this one feature, which is grown best first by Gini impurity."""
    rows = rows_before.astype(np.float64)
    positives = positives_before.astype(np.float64)
    candidates: list[_Split] = []

    def add_best_split(start: int, stop: int) -> None:
        total = rows[stop] - rows[start]
        left = rows[start + 1 : stop] - rows[start]
        right = total - left
        expected_on_the_left = left * (positives[stop] - positives[start]) / total
        surplus = positives[start + 1 : stop] - positives[start] - expected_on_the_left
        gains = surplus**2 * total / (left * right)
        gains[np.minimum(left, right) < min_rows] = 0
        if gains.size and gains.max() > MIN_GAIN:
            heapq.heappush(candidates, _Split(-gains.max(), start, start + 1 + int(gains.argmax()), stop))

    cuts: list[int] = []
    add_best_split(0, len(rows_before) - 1)
    while candidates and len(cuts) < groups - 1:
        best = heapq.heappop(candidates)
        cuts.append(best.cut)
        add_best_split(best.start, best.cut)
        add_best_split(best.cut, best.stop)
    return np.sort(np.array(cuts, np.int64))
