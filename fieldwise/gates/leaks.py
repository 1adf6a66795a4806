"""Whether one field alone gives the label away. `init` and the gate before training share this rule."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.gates.histogram import metrics_of
from fieldwise.shards.table import Packed, Shards, read_row_group

LEAK_AUC = 0.98
BINS = 64
MIN_ROWS = 20  # of each label. With fewer, only an exact copy of the label counts
SAMPLE_ROWS = 10_000  # of each label
SAMPLE_CELLS = 1 << 24
MAX_READ_BYTES = 1 << 30  # in search of a rare label


def aucs_alone(shards: Shards) -> dict[str, float]:
    """Each field's `auc_alone`, on a sample of the train rows as the model sees them."""
    rows, stats = _sample_of_each_label(shards), shards.statistics
    labels = shards.layout.labels_and_weights(rows)[0]
    inputs, ids = shards.layout.inputs_and_ids(rows)
    aucs = {name: auc_alone(inputs[:, index], labels, is_numeric=True) for index, name in enumerate(stats.numeric)}
    for index, name in enumerate(stats.categorical):
        aucs[name] = auc_alone(ids[:, index], labels, is_numeric=False)
    return aucs


def _sample_of_each_label(shards: Shards) -> Packed:
    """AUC does not depend on the labels' shares, so a rare label can have as many rows as the other."""
    wanted = dict.fromkeys((0, 1), min(SAMPLE_ROWS, SAMPLE_CELLS // shards.layout.words))
    parts = [np.empty((0, shards.layout.words), np.int32)]
    bytes_read = 0
    for group in shards.row_groups("train"):
        if bytes_read > MAX_READ_BYTES or not any(wanted.values()):
            break
        rows = read_row_group(group)
        labels = shards.layout.labels_and_weights(rows)[0]
        bytes_read += group.bytes
        for label in wanted:
            parts.append(rows[np.flatnonzero(labels == label)[: wanted[label]]])
            wanted[label] -= len(parts[-1])
    return np.concatenate(parts)


def auc_alone(values: NDArray[Any], labels: NDArray[Any], is_numeric: bool) -> float:
    """Learn each value's label rate on half of the rows, and return its AUC on the others. Chance cannot raise that.

    `values` are numbers with NaN for missing, or the ids of categories.
    """
    values = np.nan_to_num(values, nan=-np.inf)
    fewest = min(labels.sum(), (1 - labels).sum())
    if fewest < MIN_ROWS:
        distinct, groups = np.unique(values, return_inverse=True)
        is_copy = len(distinct) == len(np.unique(2 * groups + labels)) == 2
        return 1.0 if is_copy and fewest >= 5 else 0.5

    groups = _bins(values, labels) if is_numeric else np.unique(values, return_inverse=True)[1]
    size = groups.max() + 1
    is_learnt = np.random.default_rng(0).random(len(labels)) < 0.5
    positives = np.bincount(groups, labels * is_learnt, size)
    rates = (positives + labels.mean()) / (np.bincount(groups, is_learnt, size) + 1)
    ranks = np.unique(rates, return_inverse=True)[1][groups]
    histogram = np.stack([np.bincount(ranks, rows * ~is_learnt, size) for rows in (1 - labels, labels)], axis=1)
    return float(metrics_of(histogram.astype(np.float64), 0, 0, 0)["auc"] or 0.5)


def _bins(values: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """From each label's own quantiles, so that a rare label is resolved too. An edge is a bin to itself."""
    edges = np.empty(0)
    for label in (0, 1):
        of_label = values[labels == label]
        shares = np.linspace(0, 1, min(BINS // 2, 2 + len(of_label) // 30))
        edges = np.union1d(edges, np.quantile(of_label, shares, method="lower"))
    return np.asarray(np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right"))
