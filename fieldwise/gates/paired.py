"""Two models' scores of the same rows: how far their metrics differ, and how sure that is.

Each row's influence on one model's metric is subtracted from its influence on the other's, so the noise that both
share cancels. For AUC, that is the method of DeLong et al. (1988), with weights. Rows count as independent.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from fieldwise.gates.histogram import Floats, metrics_of, row_terms


@dataclass(frozen=True)
class Difference:
    """Ours less theirs."""

    value: float = 0.0
    variance: float = 0.0

    def interval(self, level: float) -> tuple[float, float]:
        margin = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(self.variance)
        return self.value - margin, self.value + margin

    def describe(self, level: float) -> dict[str, float]:
        low, high = self.interval(level)
        return {"value": self.value, "low": low, "high": high}

    def times(self, factor: float) -> "Difference":
        return Difference(self.value * factor, self.variance * factor**2)

    def __add__(self, other: Self) -> "Difference":
        """Of two independent measurements."""
        return Difference(self.value + other.value, self.variance + other.variance)


@dataclass(frozen=True)
class Measured:
    """One model's metrics, and by metric, how much each row moves it."""

    metrics: dict[str, Any]
    influences: dict[str, Floats]

    @classmethod
    def of(cls, scores: Floats, labels: Floats, weights: Floats) -> Self:
        """`scores` are probabilities. Both labels must have some weight."""
        scores = scores.clip(1e-300, 1 - 1e-16)
        logits = np.log(scores) - np.log1p(-scores)
        ranks = np.unique(scores, return_inverse=True)[1]
        negative = np.bincount(ranks, weights * (1 - labels))
        positive = np.bincount(ranks, weights * labels)
        _, losses, predicted = row_terms(logits, labels, weights)
        histogram = np.stack([negative, positive], axis=1, dtype=np.float64)
        metrics = metrics_of(histogram, len(scores), float(losses.sum()), float(predicted.sum()))

        # For each row, the share of the other label's rows that it is rightly ranked against. A tie counts half.
        negatives_below = (negative.cumsum() - negative / 2) / negative.sum()
        positives_above = 1 - (positive.cumsum() - positive / 2) / positive.sum()
        rightly_ranked = np.where(labels == 1, negatives_below[ranks], positives_above[ranks])
        label_weight = np.where(labels == 1, positive.sum(), negative.sum())
        influences = {
            "auc": weights * (rightly_ranked - metrics["auc"]) / label_weight,
            "logloss": (losses - weights * metrics["logloss"]) / weights.sum(),
        }
        return cls(metrics, influences)

    def less(self, theirs: Self) -> dict[str, Difference]:
        """By metric."""
        return {
            name: Difference(
                self.metrics[name] - theirs.metrics[name], float(np.square(influence - theirs.influences[name]).sum())
            )
            for name, influence in self.influences.items()
        }
