"""What the fit concludes about one numeric field."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.errors import InputError
from fieldwise.stats.edges import TREE_LEAF_ROWS, EdgeRule, find_edges
from fieldwise.stats.summary import Summary
from fieldwise.stats.transform import MissingRule, NumericRule, narrow

REPORTED_BINS = 64
VALUE_LIMIT = 1e100  # squares of larger values, summed over a table, could overflow


@dataclass(frozen=True)
class NumericField:
    rule: NumericRule
    summary: Summary

    @classmethod
    def fit(cls, name: str, summary: Summary, missing: MissingRule) -> Self:
        if (extreme := summary.values[np.abs(summary.values) > VALUE_LIMIT]).size:
            raise InputError(
                f"Column {name!r} holds {float(extreme[0])!r}, past the limit of {VALUE_LIMIT:g}. "
                "If that value stands for missing, list it under `statistics.sentinels`."
            )
        return cls(NumericRule(name, _choose_center(summary), missing), summary)

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def center(self) -> float:
        return self.rule.center

    @property
    def count(self) -> int:
        return self.summary.count

    @property
    def mean(self) -> float:
        return self.summary.mean

    @property
    def std(self) -> float:
        """The population standard deviation."""
        return math.sqrt(self.summary.squares / max(self.count, 1))

    @property
    def scale(self) -> float:
        """What a z-score divides by: the deviation, or 1 where there is none to speak of."""
        return self.std if self.std > 1e-30 else 1.0

    @cached_property
    def spread(self) -> float:
        """Like `scale`, but blown up neither by an outlier nor by a frequent value far from all others."""
        distances = np.sort(np.abs(self.summary.values[self.summary.values != self.center] - self.center))
        return min(2 * float(distances[(len(distances) - 1) // 2]), self.scale) if len(distances) else self.scale

    @cached_property
    def bucket_edges(self) -> NDArray[np.float64]:
        """The edges that the statistics list, and that bucket ids count."""
        return self.edges(REPORTED_BINS)

    def standardize(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        limit, scores = np.finfo(np.float32).max, np.add(inputs, self.center - self.mean, dtype=np.float64)
        scores /= self.scale
        return scores.clip(-limit, limit, out=scores).astype(np.float32)

    def is_same(self, other: "NumericField | None") -> bool:
        return other is not None and (other.rule, other.summary.to_bytes()) == (self.rule, self.summary.to_bytes())

    @property
    def missing_share(self) -> float:
        return self.summary.missing / (self.summary.missing + self.count)

    @property
    def varies(self) -> bool:
        return len(self.summary.values) > 1

    def edges(self, bins: int, rule: EdgeRule = "quantile", leaf_rows: int = TREE_LEAF_ROWS) -> NDArray[np.float64]:
        return find_edges(self.summary, bins, rule, leaf_rows)

    @property
    def oddity(self) -> str | None:
        """Why a user should look at this field, if there is a reason."""
        if not self.count:
            return "always missing"
        if not self.varies:
            return "constant"
        if _share_merged(self.summary, self.center):
            return "float32 merges some of its distinct values"
        return None

    def describe(self) -> dict[str, Any]:
        """The readable statistics, in raw units. Those that an empty field lacks are None."""
        values = self.summary.values
        moments = (self.mean, self.std, float(values[0]), float(values[-1])) if self.count else (None,) * 4
        return {
            "count": self.count,
            "missing": self.summary.missing,
            **dict(zip(("mean", "std", "min", "max"), moments, strict=True)),
            "center": self.center,
            "rank_error": self.summary.error / max(self.count, 1),
            "oddity": self.oddity,
            "sentinels": list(self.rule.missing.sentinels),
            "rounded_sentinels": list(self.rule.missing.rounded),
            "fill": self.rule.missing.fill,
            "edges": self.bucket_edges.tolist(),
        }


def _choose_center(summary: Summary) -> float:
    """The median, unless float32 keeps more values apart around another point (timestamps among zeros)."""
    if not len(summary.values):
        return 0.0
    median = _median(summary.values, summary.counts)
    if not _share_merged(summary, median):
        return median
    merged = _merged(summary, median)
    other = _median(summary.values[merged], summary.counts[merged])
    return min(median, other, key=lambda center: _share_merged(summary, center))


def _median(values: NDArray[np.float64], counts: NDArray[np.int64]) -> float:
    ends = np.cumsum(counts)
    middle = np.searchsorted(ends, [(ends[-1] - 1) // 2, ends[-1] // 2], side="right")
    return float(values[middle].mean())


def _merged(summary: Summary, center: float) -> NDArray[np.bool_]:
    """Which points become the same model input as a neighbour."""
    same = np.diff(narrow(summary.values, center)) == 0
    return np.concatenate([same, [False]]) | np.concatenate([[False], same])


def _share_merged(summary: Summary, center: float) -> float:
    """The larger of the share of points and of rows that merge; 0 for the odd chance collision."""
    merged = _merged(summary, center)
    share = max(merged.mean(), summary.counts[merged].sum() / summary.counts.sum())
    return float(share) if share > 0.01 else 0.0
