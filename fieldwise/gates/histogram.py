"""Ranking metrics from a histogram of logits. Histograms add up, and AUC is exact for logits rounded to their grid."""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

LOGIT_RANGE = 40.0
FINEST_RANGE = 0.5
FINE_BINS = 1 << 20

Floats = NDArray[np.float64]


# An `Array` is of the `library` that is passed beside it: NumPy, or torch on any device.
def logit_bins[Array: Any](offsets: Array, bins: int, library: ModuleType = np) -> Array:
    """`offsets` are logits less the typical one. The grid is finest there, where most rows lie."""
    position = library.asinh(offsets / FINEST_RANGE) / math.asinh(LOGIT_RANGE / FINEST_RANGE)
    return library.asarray(((position + 1) / 2 * bins).clip(0, bins - 1), dtype=library.int64)


def row_terms[Array: Any](
    logits: Array, labels: Array, weights: Array, library: ModuleType = np
) -> tuple[Array, Array, Array]:
    """What each row adds to the `rows`, `loss` and `predicted` of `metrics_of`."""
    zeros = library.zeros_like(logits)
    losses = library.logaddexp(zeros, logits) - labels * logits
    predicted = library.exp(-library.logaddexp(zeros, -logits))
    return library.ones_like(logits), weights * losses, weights * predicted


def metrics_of(histogram: Floats, rows: float, loss: float, predicted: float) -> dict[str, Any]:
    """None stands for a metric that is undefined, as AUC is without both labels."""
    by_bin_negative, by_bin_positive = histogram.T
    negative, positive = float(by_bin_negative.sum()), float(by_bin_positive.sum())
    total, both = negative + positive, negative > 0 and positive > 0
    ordered_pairs = float((by_bin_positive * (by_bin_negative.cumsum() - by_bin_negative / 2)).sum())
    entropy = -sum(weight * math.log(weight / total) for weight in (negative, positive) if weight)
    return {
        "rows": int(rows),
        "auc": ordered_pairs / (negative * positive) if both else None,
        "logloss": loss / total if total else None,
        "normalized_entropy": loss / entropy if both else None,
        "predicted_over_observed": predicted / positive if positive else None,
    }
