"""A small, mergeable summary of one numeric field, with a guaranteed rank error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.stats.cuts import Counts, balanced_cuts, merge_cuts, running_total

POINTS = 4096
# Edges are promised within 0.1%. The rest of that is for snapping an edge to the nearest point.
MAX_RANK_ERROR = 0.0007


@dataclass(frozen=True)
class Summary:
    """Exact moments, and the distribution as weighted points.

    Up to `POINTS` distinct values are held exactly. Past that, neighbours are pooled at their median, while the
    ends and frequent values stay apart. For any x, the rows at or below x are then miscounted by `error` at most.
    """

    missing: int
    mean: float
    squares: float  # the sum of squared distances from the mean
    error: int
    values: NDArray[np.float64]  # increasing
    counts: Counts
    positives: Counts  # how many of each point's rows are labelled 1

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @classmethod
    def of(cls, values: NDArray[np.floating], positive: NDArray[np.intp] | None = None) -> Self:
        """Summarise values, of which those at the indices `positive` are labelled 1. Non-finite ones are missing."""
        ordered = _sorted_finite(values)
        missing = len(values) - len(ordered)
        if not len(ordered):
            return cls(missing, 0.0, 0.0, 0, np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))

        # Measured from the median, a constant field has no variance and a large offset costs no digits.
        pivot = float(ordered[len(ordered) // 2])
        distances = np.subtract(ordered, pivot, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = float(distances.mean())
            # The mean lies within one deviation of the median, so this difference loses one bit at most.
            squares = float(np.einsum("i,i", distances, distances)) - len(ordered) * shift * shift

        bounds, kept, error = _thin_rows(ordered)
        ordered_positives = _sorted_finite(values[positive]) if positive is not None else ordered[:0]
        positives_before = np.searchsorted(ordered_positives, ordered[bounds[:-1]])
        return cls(
            missing=missing,
            mean=pivot + shift,
            squares=squares,
            error=error,
            values=ordered[kept].astype(np.float64) + 0.0,  # adding zero turns -0.0 into 0.0
            counts=np.diff(bounds),
            positives=np.diff(positives_before, append=len(ordered_positives)),
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        missing = sum(part.missing for part in parts)
        filled = [part for part in parts if len(part.values)] or parts[:1]
        if len(filled) == 1:
            only = filled[0]
            return cls(missing, only.mean, only.squares, only.error, only.values, only.counts, only.positives)

        sizes = np.array([part.count for part in filled])
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = np.array([part.mean for part in filled]) - filled[0].mean
            shift = float(np.average(offsets, weights=sizes))
            squares = sum(part.squares for part in filled) + float((sizes * (offsets - shift) ** 2).sum())

        values = np.concatenate([part.values for part in filled])
        order = np.argsort(values, kind="stable")
        values = values[order]
        starts = _run_starts(values)
        before = running_total(np.concatenate([part.counts for part in filled])[order])[starts]
        positives_before = running_total(np.concatenate([part.positives for part in filled])[order])[starts]
        bounds, kept, error = _thin(before, error=sum(part.error for part in filled))
        counts, positives = np.diff(before[bounds]), np.diff(positives_before[bounds])
        return cls(missing, filled[0].mean + shift, squares, error, values[starts[kept]], counts, positives)

    def quantiles(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        """Linearly interpolated between rows, as `numpy.quantile` does."""
        ends = np.cumsum(self.counts)
        ranks = levels * (ends[-1] - 1)
        low, high = (self.values[np.searchsorted(ends, r, side="right")] for r in (np.floor(ranks), np.ceil(ranks)))
        return low + (high - low) * (ranks - np.floor(ranks))

    def to_bytes(self) -> bytes:
        """Little-endian: mean, squares and values as float64, then missing, error, counts and positives as int64."""
        floats = np.concatenate([[self.mean, self.squares], self.values]).astype("<f8")
        integers = np.concatenate([[self.missing, self.error], self.counts, self.positives]).astype("<i8")
        return floats.tobytes() + integers.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        points = (len(content) // 8 - 4) // 3
        floats = np.frombuffer(content, "<f8", count=2 + points)
        integers = np.frombuffer(content, "<i8", offset=floats.nbytes)
        (mean, squares), (missing, error) = floats[:2].tolist(), integers[:2].tolist()
        return cls(missing, mean, squares, error, floats[2:], integers[2 : 2 + points], integers[2 + points :])


class SummaryTree:
    """Merges a stream of summaries `fan_in` at a time, so that memory and error grow only with its logarithm."""

    def __init__(self, fan_in: int) -> None:
        self._fan_in = fan_in
        self._levels: list[list[Summary]] = [[]]

    def add(self, summary: Summary) -> None:
        for level in self._levels:
            level.append(summary)
            if len(level) < self._fan_in:
                return
            summary = Summary.merge(level)
            level.clear()
        self._levels.append([summary])

    def result(self) -> Summary:
        parts = [summary for level in reversed(self._levels) for summary in level]
        return Summary.merge(parts or [Summary.of(np.empty(0))])


def _sorted_finite(values: NDArray[np.floating]) -> NDArray[np.floating]:
    ordered = np.sort(values)  # NaN sorts last
    largest = np.finfo(ordered.dtype).max
    return ordered[np.searchsorted(ordered, -largest) : np.searchsorted(ordered, largest, side="right")]


def _run_starts(ordered: NDArray[np.floating]) -> Counts:
    """Where each distinct value first occurs, then the length."""
    is_start = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:-1])
    return np.flatnonzero(is_start)


def _thin_rows(ordered: NDArray[np.floating]) -> tuple[Counts, Counts, int]:
    """Like `_thin`, in positions among sorted rows."""
    size = len(ordered)
    stride = size // POINTS
    if stride < 4 or (ordered[stride // 2 :] == ordered[: -(stride // 2)]).any():
        before = _run_starts(ordered)
        bounds, kept, error = _thin(before, error=0)
        return before[bounds], before[kept], error
    # No value is frequent, so even steps will do, and the runs of equal values need not be listed.
    bounds = np.append(np.arange(POINTS) * size // POINTS, size - 1)
    tied = ordered[bounds] == ordered[bounds - 1]
    bounds[tied] = np.searchsorted(ordered, ordered[bounds[tied]])
    bounds = merge_cuts(bounds, np.array([np.searchsorted(ordered, ordered[0], side="right"), size]))
    return bounds, (bounds[:-1] + bounds[1:]) // 2, int(np.diff(bounds).max()) // 2


def _thin(before: Counts, error: int) -> tuple[Counts, Counts, int]:
    """The bounds of groups of distinct values, the value that stands for each, and the error after pooling them."""
    size = len(before) - 1
    # Spending half of what is left keeps the guarantee however many merges follow; only the size can grow.
    allowance = (MAX_RANK_ERROR * before[-1] - error) / 2
    points = POINTS
    while size > points:
        bounds = np.concatenate([[0], balanced_cuts(before, points), [size]])
        # Keeping the neighbours of a frequent value lets an edge fall exactly beside it.
        alone = bounds[:-1][(np.diff(bounds) == 1) & (np.diff(before[bounds]) > 2)]
        bounds = merge_cuts(bounds, np.concatenate([[1, size - 1], alone - 1, alone + 2]).clip(0, size))
        first, last = before[bounds[:-1]], before[bounds[1:]]
        kept = np.searchsorted(before, (first + last) // 2, side="right") - 1
        added = int(max((before[kept] - first).max(), (last - before[kept + 1]).max()))
        if added <= allowance:
            return bounds, kept, error + added
        points *= 2
    return np.arange(size + 1), np.arange(size), error
