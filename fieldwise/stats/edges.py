"""Bin edges in raw units, derived from a summary. A value on an edge belongs to the lower bin."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fieldwise.errors import InputError
from fieldwise.stats.cuts import balanced_cuts, running_total, tree_cuts
from fieldwise.stats.summary import Summary

EdgeRule = Literal["quantile", "published", "tree"]
MAX_BINS = 1024
TREE_LEAF_ROWS = 64


def find_edges(summary: Summary, bins: int, rule: EdgeRule, leaf_rows: int = TREE_LEAF_ROWS) -> NDArray[np.float64]:
    """Return the strictly increasing edges of up to `bins` bins, from the minimum to the maximum.

    - `quantile` gives a frequent value a bin to itself, and the other bins about equal rows.
    - `published` takes plain quantiles and drops duplicates.
    - `tree` takes the splits of a decision tree on the label, with at least `leaf_rows` rows in each bin.

    A constant field has one edge, and a field without values has none.
    """
    if not 1 <= bins <= MAX_BINS:
        raise InputError(f"`bins` is {bins}, but must be from 1 to {MAX_BINS}.")
    values = summary.values
    if len(values) < 2:
        return values
    if rule == "published":
        return np.unique(summary.quantiles(np.linspace(0, 1, bins + 1)))
    rows_before = running_total(summary.counts)
    if rule == "tree":
        cuts = tree_cuts(rows_before, running_total(summary.positives), bins, leaf_rows)
    else:
        cuts = balanced_cuts(rows_before, bins)
    # Edges lie halfway between two values, so that a tied value keeps its bin even after rounding to float32.
    inner_edges = values[cuts - 1] / 2 + values[cuts] / 2
    return np.unique(np.concatenate([values[:1], inner_edges, values[-1:]]))
