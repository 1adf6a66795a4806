"""The statistics of one numeric field."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.kinds.base import FittedField
from fieldwise.data.kinds.numeric.centering import choose_center, share_merged
from fieldwise.data.kinds.numeric.rule import MissingRule, NumericRule
from fieldwise.errors import InputError
from fieldwise.stats.edges import TREE_LEAF_ROWS, EdgeRule, find_edges
from fieldwise.stats.summary import Summary
from fieldwise.store.records import Record

REPORTED_BINS = 64
VALUE_LIMIT = 1e100  # squares of larger values, summed over a table, could overflow
MIN_SCALE = 1e-30  # a smaller standard deviation counts as none


class NumericDescription(Record):
    """A numeric field's readable statistics, in raw units. A field without values has no moments and no range."""

    count: int
    missing: int
    mean: float | None
    std: float | None
    min: float | None
    max: float | None
    center: float
    rank_error: float
    oddity: str | None
    sentinels: list[float]
    rounded_sentinels: list[float] | None = None  # format 1 has none
    fill: float | None
    edges: list[float]


@dataclass(frozen=True)
class NumericField(FittedField):
    rule: NumericRule
    summary: Summary

    @classmethod
    def fit(cls, name: str, summary: Summary, missing: MissingRule) -> Self:
        too_large = summary.values[np.abs(summary.values) > VALUE_LIMIT]
        if too_large.size:
            raise InputError(
                f"Column {name!r} holds {float(too_large[0])!r}, past the limit of {VALUE_LIMIT:g}. "
                "If that value stands for missing, list it under `statistics.sentinels`."
            )
        return cls(NumericRule(name, choose_center(summary), missing), summary)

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
    def missing_share(self) -> float:
        return self.summary.missing / (self.summary.missing + self.count)

    @property
    def varies(self) -> bool:
        return len(self.summary.values) > 1

    @property
    def mean(self) -> float:
        return self.summary.mean

    @property
    def std(self) -> float:
        """The population standard deviation."""
        return math.sqrt(self.summary.squares / max(self.count, 1))

    @property
    def scale(self) -> float:
        """What a z-score divides by: the standard deviation, or 1 if the field is constant."""
        return self.std if self.std > MIN_SCALE else 1.0

    @cached_property
    def spread(self) -> float:
        """A scale that neither an outlier nor a frequent value far from the others inflates.

        It is twice the median distance of the distinct values from the centre, and at most `scale`.
        """
        values = self.summary.values
        distances = np.sort(np.abs(values[values != self.center] - self.center))
        if not len(distances):
            return self.scale
        median_distance = float(distances[(len(distances) - 1) // 2])
        return min(2 * median_distance, self.scale)

    @property
    def oddity(self) -> str | None:
        """Why a user should look at this field, if there is a reason."""
        if not self.count:
            return "always missing"
        if not self.varies:
            return "constant"
        if share_merged(self.summary, self.center):
            return "float32 merges some of its distinct values"
        return None

    def edges(self, bins: int, rule: EdgeRule = "quantile", leaf_rows: int = TREE_LEAF_ROWS) -> NDArray[np.float64]:
        return find_edges(self.summary, bins, rule, leaf_rows)

    @cached_property
    def bucket_edges(self) -> NDArray[np.float64]:
        """The edges that the stored statistics list, and that the `bucket` view counts."""
        return self.edges(REPORTED_BINS)

    def standardize(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn model inputs into z-scores."""
        scores = np.add(inputs, self.center - self.mean, dtype=np.float64)
        scores /= self.scale
        limit = np.finfo(np.float32).max
        return scores.clip(-limit, limit, out=scores).astype(np.float32)

    def to_rule(self) -> NumericRule:
        return self.rule

    def description(self) -> NumericDescription:
        has_values = self.count > 0
        return NumericDescription(
            count=self.count,
            missing=self.summary.missing,
            mean=self.mean if has_values else None,
            std=self.std if has_values else None,
            min=float(self.summary.values[0]) if has_values else None,
            max=float(self.summary.values[-1]) if has_values else None,
            center=self.center,
            rank_error=self.summary.error / max(self.count, 1),
            oddity=self.oddity,
            sentinels=list(self.rule.missing.sentinels),
            rounded_sentinels=list(self.rule.missing.rounded),
            fill=self.rule.missing.fill,
            edges=self.bucket_edges.tolist(),
        )

    def stored_summaries(self) -> Sequence[Summary]:
        return [self.summary]

    def continues(self, earlier: FittedField | None) -> bool:
        """Encoders derive their edges and scales from the summary, so all of it must be the same."""
        if not isinstance(earlier, NumericField):
            return False
        return earlier.rule == self.rule and earlier.summary.to_bytes() == self.summary.to_bytes()

    def frozen_to(self, earlier: FittedField | None, max_size: int) -> Self:
        """The earlier field is kept, unless the config has changed what is missing."""
        if not isinstance(earlier, type(self)):
            return self
        has_same_settings = earlier.rule.missing.as_configured() == self.rule.missing.as_configured()
        return earlier if has_same_settings else self
