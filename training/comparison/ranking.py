"""Ranks and significance tests. A table of scores has a row for each pair, and a column for each encoder."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from training.comparison.summary import FriedmanTest, WilcoxonTest

SIGNIFICANCE_LEVEL = 0.05

Scores = NDArray[np.float64]


def ranks(scores: Scores) -> Scores:
    """Rank each row, with 1 for its best score. Equal scores share the mean of their ranks."""
    return np.asarray(stats.rankdata(-scores, axis=1))


def wins(scores: Scores) -> Scores:
    """Count the rows that each column wins. Equal winners share a row's win."""
    is_best = scores == scores.max(axis=1, keepdims=True)
    return np.asarray((is_best / is_best.sum(axis=1, keepdims=True)).sum(axis=0))


def friedman(scores: Scores) -> FriedmanTest | None:
    """Test whether the encoders differ at all. That needs three encoders, two rows, and a row that is not all ties."""
    rows, columns = scores.shape
    if rows < 2 or columns < 3 or not np.ptp(scores, axis=1).any():
        return None
    result = stats.friedmanchisquare(*scores.T)
    return FriedmanTest(statistic=float(result.statistic), p=float(result.pvalue))


def wilcoxon_holm(scores: Scores, names: Sequence[str]) -> list[WilcoxonTest]:
    """Run a two-sided signed-rank test on every two columns, with Holm's correction over all those tests."""
    column_pairs = list(combinations(range(len(names)), 2))
    p_values = np.array([_wilcoxon(scores[:, first] - scores[:, second]) for first, second in column_pairs])
    return [
        WilcoxonTest(first=names[first], second=names[second], p=float(p), p_holm=float(p_holm))
        for (first, second), p, p_holm in zip(column_pairs, p_values, _holm(p_values), strict=True)
    ]


def _wilcoxon(differences: Scores) -> float:
    # Equal differences must tie, however their subtraction was rounded.
    differences = differences.round(12)
    if not differences.any():
        return 1.0
    return float(stats.wilcoxon(differences[differences != 0]).pvalue)


def _holm(p_values: Scores) -> Scores:
    """Multiply the smallest of n values by n, the next by n - 1, and so on, without changing their order."""
    order = np.argsort(p_values, kind="stable")
    factors = np.arange(len(p_values), 0, -1)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(p_values[order] * factors).clip(max=1)
    return corrected


def critical_difference(rows: int, columns: int) -> float | None:
    """Return Nemenyi's critical difference: two mean ranks differ significantly if they lie further apart."""
    if columns < 2:
        return None
    quantile = stats.studentized_range.ppf(1 - SIGNIFICANCE_LEVEL, columns, np.inf) / math.sqrt(2)
    return float(quantile * math.sqrt(columns * (columns + 1) / (6 * rows)))


def rank_correlation(first: Scores, second: Scores) -> float | None:
    """Return Spearman's correlation of two rows of scores, or None if either is all ties."""
    if not np.ptp(first) or not np.ptp(second):
        return None
    return float(stats.spearmanr(first, second).statistic)


def noise_margin(by_seed: Scores, by_part: Scores) -> float:
    """Return half of the 95% interval of one encoder's mean lead over another.

    `by_seed` holds the lead in the shape (pairs, seeds). `by_part` holds it in the shape (datasets, parts of the
    validation rows), with NaN for a part that has only one label. The two variances add, and the degrees of freedom
    are Welch's.
    """
    variances = []
    freedoms = []
    for leads in (by_seed, by_part):
        for row in leads:
            known = row[~np.isnan(row)]
            if len(known) > 1:
                # What this row's mean adds to the variance of the mean over all rows.
                variances.append(known.var(ddof=1) / len(known) / len(leads) ** 2)
                freedoms.append(len(known) - 1)
    if not variances:
        return math.inf
    total = sum(variances)
    if not total:
        return 0.0
    welch = total**2 / sum(variance**2 / freedom for variance, freedom in zip(variances, freedoms, strict=True))
    return float(stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, welch) * math.sqrt(total))
