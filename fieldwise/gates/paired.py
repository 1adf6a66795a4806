"""How far two models' metrics differ on the same rows, and how certain that difference is.

A row's influence is how much it moves a metric. Each row's influence on one model's metric is subtracted from its
influence on the other's, so the noise that both models share cancels:

    variance of the difference = sum((influence on ours - influence on theirs)^2)

For the AUC, that is the method of DeLong et al. (1988), with weights. Rows count as independent.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from fieldwise.gates.histogram import BinaryMetrics, Floats, histogram_metrics, row_terms
from fieldwise.store.records import Record

# Scores are clipped to these, which have finite logits.
LOWEST_SCORE = 1e-300
HIGHEST_SCORE = 1 - 1e-16


class PairedMetrics(BinaryMetrics):
    """The metrics of rows that have both labels, so that all are defined."""

    auc: float
    logloss: float
    normalized_entropy: float
    predicted_over_observed: float

    def value_of(self, metric: str) -> float:
        return float(getattr(self, metric))


class Estimate(Record):
    """A value with its confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """Our model's value of a metric minus theirs, and the variance of that measurement."""

    value: float = 0.0
    variance: float = 0.0

    def interval(self, level: float) -> tuple[float, float]:
        """Return the two-sided confidence interval, for a level such as 0.99."""
        margin = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(self.variance)
        return self.value - margin, self.value + margin

    def estimate(self, level: float) -> Estimate:
        low, high = self.interval(level)
        return Estimate(value=self.value, low=low, high=high)

    def times(self, factor: float) -> "Difference":
        return Difference(self.value * factor, self.variance * factor**2)

    def __add__(self, other: Self) -> "Difference":
        """Add two independent measurements."""
        return Difference(self.value + other.value, self.variance + other.variance)


@dataclass(frozen=True)
class Measured:
    """One model's metrics on some rows, and each row's influence on them."""

    metrics: PairedMetrics
    influences: dict[str, Floats]  # by metric

    @classmethod
    def of(cls, scores: Floats, labels: Floats, weights: Floats) -> Self:
        """Measure scores that are probabilities. Both labels must have some weight."""
        scores = scores.clip(LOWEST_SCORE, HIGHEST_SCORE)
        logits = np.log(scores) - np.log1p(-scores)
        _, losses, predicted = row_terms(logits, labels, weights)

        # With one bin for each distinct score, the histogram gives the exact AUC.
        _, ranks = np.unique(scores, return_inverse=True)
        negatives = np.bincount(ranks, weights * (1 - labels))
        positives = np.bincount(ranks, weights * labels)
        histogram = np.stack([negatives, positives], axis=1, dtype=np.float64)
        overall = histogram_metrics(histogram, len(scores), float(losses.sum()), float(predicted.sum()))
        metrics = PairedMetrics.model_validate(overall, from_attributes=True)

        # For each row, the share of the other label's rows that it is rightly ranked against. A tie counts half.
        negatives_below = (negatives.cumsum() - negatives / 2) / negatives.sum()
        positives_above = 1 - (positives.cumsum() - positives / 2) / positives.sum()
        rightly_ranked = np.where(labels == 1, negatives_below[ranks], positives_above[ranks])
        label_weight = np.where(labels == 1, positives.sum(), negatives.sum())
        influences = {
            "auc": weights * (rightly_ranked - metrics.auc) / label_weight,
            "logloss": (losses - weights * metrics.logloss) / weights.sum(),
        }
        return cls(metrics, influences)

    def minus(self, theirs: Self) -> dict[str, Difference]:
        """Return the difference in each metric from another model that was measured on the same rows."""
        differences = {}
        for metric, influence in self.influences.items():
            value = self.metrics.value_of(metric) - theirs.metrics.value_of(metric)
            variance = float(np.square(influence - theirs.influences[metric]).sum())
            differences[metric] = Difference(value, variance)
        return differences
