"""Measure whether one field alone gives a binary label away. `init` and the gate before training share this rule."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.gates.histogram import histogram_auc
from fieldwise.shards.files import read_row_group
from fieldwise.shards.layout import Packed
from fieldwise.shards.table import Shards

LEAK_AUC = 0.98
CHANCE_AUC = 0.5
LABELS = (0, 1)

MIN_ROWS = 20  # of each label; with fewer, only an exact copy of the label counts as a leak
MIN_ROWS_FOR_COPY = 5  # of each label; with fewer, nothing counts
MAX_EDGES = 32  # from each label's rows
ROWS_PER_EDGE = 30

SAMPLE_ROWS = 10_000  # of each label, or fewer if they would have more than `SAMPLE_CELLS`
SAMPLE_CELLS = 1 << 24
MAX_READ_BYTES = 1 << 30  # the search for a rare label's rows stops here


def aucs_alone(shards: Shards) -> dict[str, float]:
    """Return each field's `auc_alone`, on a sample of the train rows as the model sees them.

    A field that takes up several columns has the highest AUC of any of them.
    """
    packed = _sample_of_each_label(shards)
    labels, _ = shards.layout.labels_and_weights(packed)
    blocks = shards.layout.blocks_of(packed)
    aucs = {}
    for part in shards.statistics.rules.parts:
        block = blocks[part.name]
        is_numeric = block.dtype.kind == "f"
        for name, columns in part.columns.items():
            aucs[name] = max(auc_alone(values, labels, is_numeric) for values in block[:, columns].T)
    return aucs


def auc_alone(values: NDArray[Any], labels: NDArray[Any], is_numeric: bool) -> float:
    """Return the AUC of predicting the label from these values alone.

    `values` are numbers with NaN for missing, or the ids of categories. The label rate of each category, or of each
    bin of numbers, is learnt on half of the rows and measured on the other half, so chance cannot raise the AUC.
    """
    values = np.nan_to_num(values, nan=-np.inf)
    rarer_label_rows = min(labels.sum(), (1 - labels).sum())
    if rarer_label_rows < MIN_ROWS:
        is_leak = rarer_label_rows >= MIN_ROWS_FOR_COPY and _is_copy_of_label(values, labels)
        return 1.0 if is_leak else CHANCE_AUC

    bins = _numeric_bins(values, labels) if is_numeric else _dense_ranks(values)
    bin_count = bins.max() + 1
    is_learnt = np.random.default_rng(0).random(len(labels)) < 0.5

    # Each bin gets one extra row at the overall rate, which is then the rate of a bin without rows.
    learnt_positives = np.bincount(bins, labels * is_learnt, bin_count)
    learnt_rows = np.bincount(bins, is_learnt, bin_count)
    rates = (learnt_positives + labels.mean()) / (learnt_rows + 1)

    ranks = _dense_ranks(rates)[bins]
    negatives = np.bincount(ranks, (1 - labels) * ~is_learnt, bin_count)
    positives = np.bincount(ranks, labels * ~is_learnt, bin_count)
    histogram = np.stack([negatives, positives], axis=1, dtype=np.float64)
    return histogram_auc(histogram) or CHANCE_AUC


def _sample_of_each_label(shards: Shards) -> Packed:
    """Read equally many train rows of each label, as far as there are any. The AUC does not depend on their shares."""
    layout = shards.layout
    rows_wanted = dict.fromkeys(LABELS, min(SAMPLE_ROWS, SAMPLE_CELLS // layout.words))
    parts = [layout.no_rows()]
    bytes_read = 0
    for group in shards.row_groups("train"):
        if bytes_read > MAX_READ_BYTES or not any(rows_wanted.values()):
            break
        packed = read_row_group(group)
        bytes_read += group.bytes
        labels, _ = layout.labels_and_weights(packed)
        for label in LABELS:
            indices = np.flatnonzero(labels == label)[: rows_wanted[label]]
            parts.append(packed[indices])
            rows_wanted[label] -= len(indices)
    return np.concatenate(parts)


def _is_copy_of_label(values: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Tell whether there are two distinct values, and each occurs with one label only."""
    distinct, indices = np.unique(values, return_inverse=True)
    pairs = np.unique(len(LABELS) * indices + labels)
    return len(distinct) == 2 and len(pairs) == 2


def _dense_ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    """Number the distinct values in increasing order, and return each value's number."""
    return np.unique(values, return_inverse=True)[1]


def _numeric_bins(values: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return each value's bin. The edges are each label's own quantiles, so that a rare label is resolved too."""
    edges = np.empty(0)
    for label in LABELS:
        label_values = values[labels == label]
        edge_count = min(MAX_EDGES, 2 + len(label_values) // ROWS_PER_EDGE)
        quantiles = np.quantile(label_values, np.linspace(0, 1, edge_count), method="lower")
        edges = np.union1d(edges, quantiles)
    # The sum of both searches gives a value that equals an edge a bin to itself.
    return np.asarray(np.searchsorted(edges, values, side="left") + np.searchsorted(edges, values, side="right"))
