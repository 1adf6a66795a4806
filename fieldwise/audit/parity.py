"""Count, for each field, the rows in which a bundle's graph disagrees with training."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.blocks import Blocks
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE

INPUT_ROUNDINGS = 2  # by so many float32 steps may two inputs differ

# The sets of rows that an audit must compare.
SAMPLE = "sample"
PROBES = "probes"
ROW_SETS = (SAMPLE, PROBES)


@dataclass(frozen=True)
class Outputs:
    """What training or a bundle made of some rows."""

    blocks: Blocks
    predictions: NDArray[np.float64]


@dataclass(frozen=True)
class FieldParity:
    """The mismatches of one field, or of the score, in one set of rows."""

    field: str
    rows_checked: int
    missing_mismatches: int  # rows that are missing in only one of the two
    value_mismatches: int
    rows: str  # one of `ROW_SETS`


class _Mismatches(NamedTuple):
    """Two masks, of the shape of the values that were compared."""

    missing: NDArray[np.bool_]
    value: NDArray[np.bool_]


def compare(
    stats: Statistics, row_set: str, trained: Outputs, served: Outputs, score_tolerance: NDArray[np.float64]
) -> list[FieldParity]:
    """Return a record for each field, and then one for the score."""
    rows = len(trained.predictions)
    records = []
    for kind in stats.kinds:
        compare_blocks = _compare_numbers if kind.dtype == "float32" else _compare_ids
        mismatches = compare_blocks(trained.blocks[kind.block], served.blocks[kind.block])
        for name, columns in stats.rules.part(kind.block).columns.items():
            missing = int(mismatches.missing[:, columns].any(axis=1).sum())
            different = int(mismatches.value[:, columns].any(axis=1).sum())
            records.append(FieldParity(name, rows, missing, different, row_set))

    mismatches = _compare_scores(trained.predictions, served.predictions, score_tolerance)
    records.append(FieldParity(SCORE, rows, int(mismatches.missing.sum()), int(mismatches.value.sum()), row_set))
    return records


def _compare_numbers(trained: NDArray[np.float32], served: NDArray[np.float32]) -> _Mismatches:
    trained_is_missing = np.isnan(trained)
    served_is_missing = np.isnan(served)
    is_close = np.abs(served - trained) <= INPUT_ROUNDINGS * np.spacing(np.abs(trained))
    return _Mismatches(
        missing=trained_is_missing != served_is_missing,
        value=~(is_close | trained_is_missing | served_is_missing),
    )


def _compare_ids(trained: NDArray[Any], served: NDArray[Any]) -> _Mismatches:
    """A missing category has an id like any other, so every difference counts as one of value."""
    return _Mismatches(missing=np.zeros(trained.shape, bool), value=trained != served)


def _compare_scores(
    trained: NDArray[np.float64], served: NDArray[np.float64], tolerance: NDArray[np.float64]
) -> _Mismatches:
    has_no_score = ~np.isfinite(served)
    # Testing for agreement makes a NaN from training a mismatch.
    agrees = np.abs(served - trained) <= tolerance
    return _Mismatches(missing=has_no_score, value=~(agrees | has_no_score))
