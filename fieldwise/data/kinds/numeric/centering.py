"""Choose the value that is subtracted from a field before it is rounded to float32."""

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.kinds.numeric.rule import narrow
from fieldwise.stats.summary import Summary

CHANCE_COLLISIONS = 0.01  # up to this share of values may merge without it mattering


def choose_center(summary: Summary) -> float:
    """Return the median, unless float32 keeps more values apart around another point, as for timestamps among zeros."""
    if not len(summary.values):
        return 0.0
    median = _median(summary.values, summary.counts)
    if not share_merged(summary, median):
        return median
    is_merged = _merges_with_a_neighbour(summary, median)
    median_of_merged = _median(summary.values[is_merged], summary.counts[is_merged])
    return min(median, median_of_merged, key=lambda center: share_merged(summary, center))


def share_merged(summary: Summary, center: float) -> float:
    """Return the share of the points or of the rows that float32 merges, whichever is larger; 0 if it is negligible."""
    is_merged = _merges_with_a_neighbour(summary, center)
    share_of_rows = summary.counts[is_merged].sum() / summary.counts.sum()
    share = max(is_merged.mean(), share_of_rows)
    return float(share) if share > CHANCE_COLLISIONS else 0.0


def _merges_with_a_neighbour(summary: Summary, center: float) -> NDArray[np.bool_]:
    """Mark the summary's points that become the same model input as the point before or after them."""
    equals_next = np.diff(narrow(summary.values, center)) == 0
    return np.concatenate([equals_next, [False]]) | np.concatenate([[False], equals_next])


def _median(values: NDArray[np.float64], counts: NDArray[np.int64]) -> float:
    rows_up_to = np.cumsum(counts)
    rows = rows_up_to[-1]
    middle = np.searchsorted(rows_up_to, [(rows - 1) // 2, rows // 2], side="right")
    return float(values[middle].mean())
