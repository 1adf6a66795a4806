"""A small, mergeable summary of one column of numbers, with a guaranteed rank error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.stats.cuts import Counts, running_total
from fieldwise.stats.thinning import group_rows, group_values, run_starts

# The stored form has four numbers for the whole summary, and three for each point.
_HEADER_BYTES = 4 * 8
_POINT_BYTES = 3 * 8


@dataclass(frozen=True)
class Summary:
    """Exact moments, and the distribution as weighted points.

    Up to `thinning.POINTS` distinct values are held exactly. Past that, neighbours are pooled at their median, while
    the ends and frequent values stay apart. For any x, the rows at or below x are then miscounted by `error` at most.
    """

    missing: int
    mean: float
    squares: float  # the sum of squared distances from the mean
    error: int
    values: NDArray[np.float64]  # of the points, increasing
    counts: Counts  # the rows of each point
    positives: Counts  # how many of each point's rows are labelled 1

    @property
    def count(self) -> int:
        """The number of rows that are not missing."""
        return int(self.counts.sum())

    @classmethod
    def of(cls, values: NDArray[np.floating], positive: NDArray[np.intp] | None = None) -> Self:
        """Summarise values, of which those at the indices `positive` are labelled 1. Non-finite ones are missing."""
        ordered = _sorted_finite(values)
        missing = len(values) - len(ordered)
        if not len(ordered):
            no_counts = np.empty(0, np.int64)
            return cls(missing, 0.0, 0.0, error=0, values=np.empty(0), counts=no_counts, positives=no_counts)

        mean, squares = _moments(ordered)
        groups = group_rows(ordered)
        ordered_positives = ordered[:0] if positive is None else _sorted_finite(values[positive])
        positives_before = np.searchsorted(ordered_positives, ordered[groups.bounds[:-1]])
        return cls(
            missing=missing,
            mean=mean,
            squares=squares,
            error=groups.error,
            values=ordered[groups.representatives].astype(np.float64) + 0.0,  # adding zero turns -0.0 into 0.0
            counts=np.diff(groups.bounds),
            positives=np.diff(positives_before, append=len(ordered_positives)),
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Return the summary of all the parts' rows. The last digits depend on the order of the parts."""
        missing = sum(part.missing for part in parts)
        filled = [part for part in parts if len(part.values)]
        if not filled:
            return replace(parts[0], missing=missing)
        if len(filled) == 1:
            return replace(filled[0], missing=missing)

        values = np.concatenate([part.values for part in filled])
        counts = np.concatenate([part.counts for part in filled])
        positives = np.concatenate([part.positives for part in filled])
        order = np.argsort(values, kind="stable")
        ordered = values[order]
        # Several parts may have a point at the same value.
        starts = run_starts(ordered)
        rows_before = running_total(counts[order])[starts]
        positives_before = running_total(positives[order])[starts]

        mean, squares = _merged_moments(filled)
        groups = group_values(rows_before, earlier_error=sum(part.error for part in filled))
        return cls(
            missing=missing,
            mean=mean,
            squares=squares,
            error=groups.error,
            values=ordered[starts[groups.representatives]],
            counts=np.diff(rows_before[groups.bounds]),
            positives=np.diff(positives_before[groups.bounds]),
        )

    def quantiles(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        """Interpolate linearly between rows, as `numpy.quantile` does."""
        rows_up_to = np.cumsum(self.counts)
        ranks = levels * (rows_up_to[-1] - 1)
        low = self.values[np.searchsorted(rows_up_to, np.floor(ranks), side="right")]
        high = self.values[np.searchsorted(rows_up_to, np.ceil(ranks), side="right")]
        return low + (high - low) * (ranks - np.floor(ranks))

    def to_bytes(self) -> bytes:
        """Little-endian: mean, squares and values as float64, then missing, error, counts and positives as int64."""
        floats = np.concatenate([[self.mean, self.squares], self.values]).astype("<f8")
        integers = np.concatenate([[self.missing, self.error], self.counts, self.positives]).astype("<i8")
        return floats.tobytes() + integers.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        points = (len(content) - _HEADER_BYTES) // _POINT_BYTES
        floats = np.frombuffer(content, "<f8", count=2 + points)
        integers = np.frombuffer(content, "<i8", offset=floats.nbytes)
        mean, squares = floats[:2].tolist()
        missing, error = integers[:2].tolist()
        counts = integers[2 : 2 + points]
        positives = integers[2 + points :]
        return cls(missing, mean, squares, error, floats[2:], counts, positives)


class SummaryTree:
    """Merges a stream of summaries `fan_in` at a time, so that memory and error grow only with its logarithm."""

    def __init__(self, fan_in: int) -> None:
        self._fan_in = fan_in
        self._levels: list[list[Summary]] = [[]]  # a summary on level n is the merge of fan_in ** n added ones

    def add(self, summary: Summary) -> None:
        for level in self._levels:
            level.append(summary)
            if len(level) < self._fan_in:
                return
            summary = Summary.merge(level)
            level.clear()
        self._levels.append([summary])

    def result(self) -> Summary:
        oldest_first = [summary for level in reversed(self._levels) for summary in level]
        if not oldest_first:
            return Summary.of(np.empty(0))
        return Summary.merge(oldest_first)


def _sorted_finite(values: NDArray[np.floating]) -> NDArray[np.floating]:
    ordered = np.sort(values)  # NaN sorts last
    largest = np.finfo(ordered.dtype).max
    start = np.searchsorted(ordered, -largest)
    stop = np.searchsorted(ordered, largest, side="right")
    return ordered[start:stop]


def _moments(ordered: NDArray[np.floating]) -> tuple[float, float]:
    """Return the mean of sorted values, and the sum of their squared distances from it."""
    # Measured from the median, a constant field has no variance, and a large offset costs no digits.
    median = float(ordered[len(ordered) // 2])
    distances = np.subtract(ordered, median, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        shift = float(distances.mean())
        # The mean lies within one standard deviation of the median, so this difference loses one bit at most.
        squares = float(np.einsum("i,i", distances, distances)) - len(ordered) * shift * shift
    return median + shift, squares


def _merged_moments(parts: Sequence[Summary]) -> tuple[float, float]:
    """Like `_moments`, for the rows of several summaries. They are measured from the first one's mean."""
    first_mean = parts[0].mean
    counts = np.array([part.count for part in parts])
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = np.array([part.mean for part in parts]) - first_mean
        shift = float(np.average(offsets, weights=counts))
        squares_within = sum(part.squares for part in parts)
        squares_between = float((counts * (offsets - shift) ** 2).sum())
    return first_mean + shift, squares_within + squares_between
