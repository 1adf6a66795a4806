"""Where to cut a sorted run of distinct values. A cut `i` falls between values `i - 1` and `i`.

`before[i]` is the number of rows below value `i`, and `before[-1]` the number of all rows.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def running_total(counts: Counts) -> Counts:
    return np.concatenate([[0], np.cumsum(counts)])


def merge_cuts(some: Counts, others: Counts) -> Counts:
    """Their sorted union. `numpy.union1d` hashes, which is ten times slower on sorted runs."""
    cuts = np.sort(np.concatenate([some, others]), kind="stable")
    return cuts[np.diff(cuts, prepend=-1) > 0]


def balanced_cuts(before: Counts, groups: int) -> Counts:
    """Cuts into at most `groups` groups: a frequent value stands alone, and the others share out the rest evenly."""
    size = len(before) - 1
    if size <= groups:
        return np.arange(1, size)
    bounds = np.concatenate([[0], _cuts_around_ties(np.diff(before), groups), [size]])
    rows = np.diff(before[bounds])
    divisible = np.diff(bounds) > 1

    # Every stretch is one group already. The spare cuts go to those that deserve more, in proportion.
    deserved = rows * divisible / rows[divisible].sum() * (groups - np.count_nonzero(~divisible))
    claims = running_total(np.maximum(deserved - 1, 0))
    spare = groups - len(rows)
    handed_out = np.rint(claims / max(claims[-1], 1e-9) * spare).astype(np.int64)
    extra = np.diff(handed_out)
    stretch = np.repeat(np.arange(len(rows)), extra)
    nth = np.arange(len(stretch)) - handed_out[stretch] + 1
    targets = before[bounds[stretch]] + rows[stretch] * nth / (extra[stretch] + 1)

    above = np.searchsorted(before, np.ceil(targets).astype(np.int64))
    nearest = above - (targets - before[above - 1] <= before[above] - targets)
    return merge_cuts(bounds, nearest)[1:-1]


def _cuts_around_ties(counts: Counts, groups: int) -> Counts:
    # A value is frequent if it fills a group. Setting it aside shrinks the groups, which may make others frequent.
    total = int(counts.sum())
    frequent = np.empty(0, np.int64)
    while True:
        fills_a_group = -((int(counts[frequent].sum()) - total) // (groups - len(frequent)))
        found = np.flatnonzero(counts >= fills_a_group)
        if len(found) <= len(frequent):
            break
        frequent = found
    frequent = frequent[np.argsort(-counts[frequent], kind="stable")]
    sides = np.stack([frequent, frequent + 1], axis=1).ravel()
    cuts, priority = np.unique(sides[(sides > 0) & (sides < len(counts))], return_index=True)
    # Scattered ties cost two cuts each, so they may take only half of the other values' share.
    return np.sort(cuts[np.argsort(priority)[: (groups + len(frequent)) // 2]])


def tree_cuts(before: Counts, positives_before: Counts, groups: int, min_rows: int) -> Counts:
    """The splits of a one-feature decision tree, grown best first by Gini impurity."""
    rows, positives = before.astype(np.float64), positives_before.astype(np.float64)
    candidates: list[tuple[float, int, int, int]] = []

    def offer_best_split(start: int, stop: int) -> None:
        left, total = rows[start + 1 : stop] - rows[start], rows[stop] - rows[start]
        expected = left * (positives[stop] - positives[start]) / total
        surplus = positives[start + 1 : stop] - positives[start] - expected
        gains = surplus**2 * total / (left * (total - left)) * (np.minimum(left, total - left) >= min_rows)
        if gains.size and gains.max() > 1e-12:
            heapq.heappush(candidates, (-gains.max(), start, start + 1 + int(gains.argmax()), stop))

    cuts: list[int] = []
    offer_best_split(0, len(before) - 1)
    while candidates and len(cuts) < groups - 1:
        _, start, cut, stop = heapq.heappop(candidates)
        cuts.append(cut)
        offer_best_split(start, cut)
        offer_best_split(cut, stop)
    return np.sort(np.array(cuts, np.int64))
