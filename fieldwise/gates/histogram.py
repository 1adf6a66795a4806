"""A binary task's metrics, from a histogram of logits.

Histograms add up, so any number of rows and ranks can share one. The AUC is exact for logits rounded to its grid.

The functions that take a `library` work on NumPy arrays, or on torch tensors on any device.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.store.records import Record

LOGIT_RANGE = 40.0  # the grid reaches this far from the typical logit
FINEST_RANGE = 0.5  # within about this distance its bins are even, and beyond it they grow
FINE_BINS = 1 << 20

Floats = NDArray[np.float64]


class BinaryMetrics(Record):
    """None stands for a metric that is undefined, as the AUC is unless both labels occur."""

    rows: int
    auc: float | None
    logloss: float | None
    normalized_entropy: float | None  # the log loss divided by that of predicting the mean
    predicted_over_observed: float | None


def logit_bins[Array: Any](offsets: Array, bins: int, library: ModuleType = np) -> Array:
    """Return the bin of each offset, which is a logit minus the typical logit. Most rows lie near 0."""
    position = library.asinh(offsets / FINEST_RANGE) / math.asinh(LOGIT_RANGE / FINEST_RANGE)  # from -1 to 1
    return library.asarray(((position + 1) / 2 * bins).clip(0, bins - 1), dtype=library.int64)


def row_terms[Array: Any](
    logits: Array, labels: Array, weights: Array, library: ModuleType = np
) -> tuple[Array, Array, Array]:
    """Return what each row adds to the sums `rows`, `loss` and `predicted` that `histogram_metrics` takes."""
    zeros = library.zeros_like(logits)
    losses = library.logaddexp(zeros, logits) - labels * logits
    predicted = library.exp(-library.logaddexp(zeros, -logits))
    return library.ones_like(logits), weights * losses, weights * predicted


def histogram_auc(histogram: Floats) -> float | None:
    """`histogram` is (bins, 2): the weight of the negative and of the positive rows, by increasing score."""
    negatives, positives = histogram.T
    negative_weight = float(negatives.sum())
    positive_weight = float(positives.sum())
    if not (negative_weight > 0 and positive_weight > 0):
        return None
    negatives_below = negatives.cumsum() - negatives / 2  # a tie counts half
    return float((positives * negatives_below).sum()) / (negative_weight * positive_weight)


def histogram_metrics(histogram: Floats, rows: float, loss: float, predicted: float) -> BinaryMetrics:
    """Compute the metrics from a histogram as for `histogram_auc`, and from the sums of `row_terms`."""
    negatives, positives = histogram.T
    negative_weight = float(negatives.sum())
    positive_weight = float(positives.sum())
    total_weight = negative_weight + positive_weight
    normalized_entropy = None
    if negative_weight > 0 and positive_weight > 0:
        entropy = -sum(weight * math.log(weight / total_weight) for weight in (negative_weight, positive_weight))
        normalized_entropy = loss / entropy
    return BinaryMetrics(
        rows=int(rows),
        auc=histogram_auc(histogram),
        logloss=loss / total_weight if total_weight else None,
        normalized_entropy=normalized_entropy,
        predicted_over_observed=predicted / positive_weight if positive_weight else None,
    )
