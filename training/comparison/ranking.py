"""Ranks and significance tests over a table of scores: a row for each dataset and backbone, a column an encoder."""

import math
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.05

Scores = NDArray[np.float64]


def ranks(scores: Scores) -> Scores:
    """1 is the best of its row. Equal scores share the mean of their ranks."""
    return np.asarray(stats.rankdata(-scores, axis=1))


def wins(scores: Scores) -> Scores:
    """Equal winners share a row's win."""
    best = scores == scores.max(axis=1, keepdims=True)
    return np.asarray((best / best.sum(axis=1, keepdims=True)).sum(axis=0))


def friedman(scores: Scores) -> dict[str, float] | None:
    """Whether the encoders differ at all. It needs three of them, two rows, and a row that is not all ties."""
    if scores.shape[0] < 2 or scores.shape[1] < 3 or not np.ptp(scores, axis=1).any():
        return None
    result = stats.friedmanchisquare(*scores.T)
    return {"statistic": float(result.statistic), "p": float(result.pvalue)}


def wilcoxon_holm(scores: Scores) -> list[dict[str, Any]]:
    """Two-sided signed-rank tests of all pairs of columns, with Holm's correction over those pairs."""
    pairs = list(combinations(range(scores.shape[1]), 2))
    plain = np.array([_wilcoxon(scores[:, first] - scores[:, second]) for first, second in pairs])
    order, corrected = np.argsort(plain, kind="stable"), np.empty(len(pairs))
    corrected[order] = np.maximum.accumulate(plain[order] * np.arange(len(pairs), 0, -1)).clip(max=1)
    return [
        {"first": first, "second": second, "p": float(p), "p_holm": float(p_holm)}
        for (first, second), p, p_holm in zip(pairs, plain, corrected, strict=True)
    ]


def _wilcoxon(differences: Scores) -> float:
    # Rounded, so that equal differences tie however their subtraction rounded.
    differences = differences.round(12)
    return float(stats.wilcoxon(differences[differences != 0]).pvalue) if differences.any() else 1.0


def critical_difference(rows: int, columns: int) -> float | None:
    """Nemenyi's: two mean ranks differ significantly if they lie further apart than this."""
    if columns < 2:
        return None
    quantile = stats.studentized_range.ppf(1 - LEVEL, columns, np.inf) / math.sqrt(2)
    return float(quantile * math.sqrt(columns * (columns + 1) / (6 * rows)))


def rank_correlation(first: Scores, second: Scores) -> float | None:
    """Spearman's, for one row of two tables."""
    return float(stats.spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else None


def noise_margin(by_seed: Scores, by_part: Scores) -> float:
    """Half of the 95% interval of one encoder's mean lead over another.

    `by_seed` is the lead as (rows of the table, seeds), and `by_part` as (datasets, parts of the validation rows),
    with NaN for a part that has one label. Their variances add, with Welch's degrees of freedom.
    """
    variances, freedoms = [], []
    for leads in (by_seed, by_part):
        for own in (row[~np.isnan(row)] for row in leads):
            if len(own) > 1:
                variances.append(own.var(ddof=1) / len(own) / len(leads) ** 2)
                freedoms.append(len(own) - 1)
    if not variances:
        return math.inf
    if not (total := sum(variances)):
        return 0.0
    freedom = total**2 / sum(variance**2 / own for variance, own in zip(variances, freedoms, strict=True))
    return float(stats.t.ppf(1 - LEVEL / 2, freedom) * math.sqrt(total))
