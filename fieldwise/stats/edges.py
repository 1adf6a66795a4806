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
    """Strictly increasing edges of up to `bins` bins, from the minimum to the maximum.

    `quantile` is tie-aware, `published` takes plain quantiles and drops duplicates, and `tree` follows the label.
    A constant field has one edge, and an empty field none.
    """
    if not 1 <= bins <= MAX_BINS:
        raise InputError(f"`bins` is {bins}, but must be from 1 to {MAX_BINS}.")
    values = summary.values
    if len(values) < 2:
        return values
    if rule == "published":
        return np.unique(summary.quantiles(np.linspace(0, 1, bins + 1)))
    before = running_total(summary.counts)
    if rule == "tree":
        cuts = tree_cuts(before, running_total(summary.positives), bins, leaf_rows)
    else:
        cuts = balanced_cuts(before, bins)
    # Halfway between two values, so that a tied value keeps its bin even after rounding to float32.
    return np.unique(np.concatenate([values[:1], values[cuts - 1] / 2 + values[cuts] / 2, values[-1:]]))
