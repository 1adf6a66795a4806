"""Reduce a distribution to few points, by pooling neighbouring values, and bound the error that this causes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.stats.cuts import Counts, balanced_cuts, merge_cuts

POINTS = 4096
# Edges are promised within 0.1% of the rows. The rest of that is for snapping an edge to the nearest point.
MAX_RANK_ERROR = 0.0007
MIN_ROWS_PER_STEP = 4  # with fewer rows to a point, even steps are not tried


class Groups(NamedTuple):
    """A division of a sorted sequence into groups of neighbours. Each group becomes one point."""

    bounds: Counts  # the index at which each group starts, and then the length of the sequence
    representatives: Counts  # the index of the value that stands for each group
    error: int  # for any x, the rows at or below x are miscounted by at most this


def run_starts(ordered: NDArray[np.floating]) -> Counts:
    """Return the index at which each distinct value first occurs, and then the length."""
    is_start = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:-1])
    return np.flatnonzero(is_start)


def group_rows(ordered: NDArray[np.floating]) -> Groups:
    """Group sorted rows. The indices are those of the rows."""
    step = len(ordered) // POINTS
    if step >= MIN_ROWS_PER_STEP and not _has_run_longer_than(ordered, step // 2):
        return _group_in_even_steps(ordered)
    rows_before = run_starts(ordered)
    groups = group_values(rows_before, earlier_error=0)
    return Groups(rows_before[groups.bounds], rows_before[groups.representatives], groups.error)


def _has_run_longer_than(ordered: NDArray[np.floating], length: int) -> bool:
    return bool((ordered[length:] == ordered[:-length]).any())


def _group_in_even_steps(ordered: NDArray[np.floating]) -> Groups:
    """This is the quick way when no value is frequent, since the runs of equal values need not be listed."""
    rows = len(ordered)
    # The maximum gets a group to itself.
    bounds = np.append(np.arange(POINTS) * rows // POINTS, rows - 1)
    # A bound within a run of equal values moves back to the start of that run.
    is_within_a_run = ordered[bounds] == ordered[bounds - 1]
    bounds[is_within_a_run] = np.searchsorted(ordered, ordered[bounds[is_within_a_run]])
    # The minimum gets a group to itself.
    after_the_minimum = np.searchsorted(ordered, ordered[0], side="right")
    bounds = merge_cuts(bounds, np.array([after_the_minimum, rows]))
    middles = (bounds[:-1] + bounds[1:]) // 2
    return Groups(bounds, middles, error=int(np.diff(bounds).max()) // 2)


def group_values(rows_before: Counts, earlier_error: int) -> Groups:
    """Group distinct values, given as in `cuts`. The indices are those of the values.

    This spends at most half of the error that is still allowed, and keeps more than `POINTS` groups if it must. So
    `MAX_RANK_ERROR` holds however many merges follow.
    """
    value_count = len(rows_before) - 1
    allowance = (MAX_RANK_ERROR * rows_before[-1] - earlier_error) / 2
    points = POINTS
    while value_count > points:
        groups = _group_evenly(rows_before, points)
        if groups.error <= allowance:
            return groups._replace(error=earlier_error + groups.error)
        points *= 2
    return Groups(np.arange(value_count + 1), np.arange(value_count), earlier_error)


def _group_evenly(rows_before: Counts, points: int) -> Groups:
    """Make about `points` groups of equal rows. Each is represented by its median."""
    value_count = len(rows_before) - 1
    bounds = np.concatenate([[0], balanced_cuts(rows_before, points), [value_count]])

    # The ends stand alone. So do the neighbours of a frequent value, so that an edge can fall exactly beside it.
    is_frequent = (np.diff(bounds) == 1) & (np.diff(rows_before[bounds]) > 2)
    frequent = bounds[:-1][is_frequent]
    further_cuts = np.concatenate([[1, value_count - 1], frequent - 1, frequent + 2])
    bounds = merge_cuts(bounds, further_cuts.clip(0, value_count))

    first_rows = rows_before[bounds[:-1]]
    end_rows = rows_before[bounds[1:]]
    medians = np.searchsorted(rows_before, (first_rows + end_rows) // 2, side="right") - 1
    rows_moved_up = rows_before[medians] - first_rows
    rows_moved_down = end_rows - rows_before[medians + 1]
    return Groups(bounds, medians, error=int(max(rows_moved_up.max(), rows_moved_down.max())))
