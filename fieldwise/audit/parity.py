"""Compare what a bundle computed with what training saw, down to one line a field."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE

INPUT_ROUNDINGS = 2


@dataclass(frozen=True)
class Outputs:
    inputs: NDArray[np.float32]
    ids: NDArray[np.integer]
    probability: NDArray[np.float64]


def compare(stats: Statistics, trained: Outputs, served: Outputs, score_tolerance: NDArray[np.float64]) -> pa.Table:
    """`field`, `rows_checked`, `missing_mismatches` and `value_mismatches`, with a last line for the score."""
    missing = np.isnan(trained.inputs), np.isnan(served.inputs)
    # Each test is for agreement, so that a NaN counts as a mismatch.
    close = np.abs(served.inputs - trained.inputs) <= INPUT_ROUNDINGS * np.spacing(np.abs(trained.inputs))
    score_agrees = np.abs(served.probability - trained.probability) <= score_tolerance
    no_score = ~np.isfinite(served.probability)
    names = [*stats.fields, SCORE]
    return pa.table(
        {
            "field": names,
            "rows_checked": [len(trained.probability)] * len(names),
            "missing_mismatches": [
                *(missing[0] != missing[1]).sum(axis=0),
                *[0] * len(stats.categorical),
                no_score.sum(),
            ],
            "value_mismatches": [
                *(~(close | missing[0] | missing[1])).sum(axis=0),
                *(trained.ids != served.ids).sum(axis=0),
                (~(score_agrees | no_score)).sum(),
            ],
        }
    )
