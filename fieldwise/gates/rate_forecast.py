"""What the days around a day say of its label rate, in log odds.

A day's log odds are a level that wanders slowly, plus an effect of its weekday, plus noise of its own, plus sampling.
How large the first three are differs between tables. So each combination of `SIZES` makes a forecast, as a Gaussian
process, and counts by how well it explains the known days.
"""

import math
from collections.abc import Mapping
from datetime import date
from itertools import product
from typing import NamedTuple

import numpy as np

from fieldwise.gates.histogram import Floats

SIZES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)  # standard deviations
USUAL_SIZES = (0.05, 0.2, 0.05)  # of the wander, the weekdays and the noise, until the days show otherwise
WANDER_DAYS = 14
LEVEL_VARIANCE = 25.0  # so large that only the days tell the level
SATURDAY = 5


class LabelCount(NamedTuple):
    rows: int
    positives: int

    @property
    def log_odds(self) -> float:
        return math.log((self.positives + 0.5) / (self.rows - self.positives + 0.5))

    @property
    def variance(self) -> float:
        """Of `log_odds`, from sampling."""
        return 1 / (self.positives + 0.5) + 1 / (self.rows - self.positives + 0.5)


class Forecast(NamedTuple):
    log_odds: float
    variance: float  # of its error, without the sampling of the day itself


def forecast(day: date, known: Mapping[date, LabelCount]) -> Forecast:
    log_odds = np.array([count.log_odds for count in known.values()])
    level = log_odds.mean()
    deviations = log_odds - level
    # At the common rate. By its own, a day that happened to have more positives would count for more.
    rate = rate_of(level)
    sampling = [1 / (count.rows * rate * (1 - rate)) for count in known.values()]

    sizes = np.array(list(product(SIZES, repeat=len(USUAL_SIZES))))
    covariances = LEVEL_VARIANCE + np.tensordot(sizes**2, _correlations([*known, day]), axes=1)
    among_known = covariances[:, :-1, :-1] + np.diag(sampling)
    with_day = covariances[:, -1, :-1]
    precisions = np.linalg.inv(among_known)
    coefficients = np.einsum("cij,cj->ci", precisions, with_day)
    means = coefficients @ deviations
    variances = covariances[:, -1, -1] - (coefficients * with_day).sum(axis=1)

    log_likelihoods = -(precisions @ deviations @ deviations + np.linalg.slogdet(among_known)[1]) / 2
    log_weights = log_likelihoods - (sizes / USUAL_SIZES).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(means, weights=weights)
    return Forecast(float(level + mean), float(np.average(variances + (means - mean) ** 2, weights=weights)))


def rate_of(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def _correlations(days: list[date]) -> Floats:
    """Of the wander, the weekday effects and the noise: (3, days, days)."""
    numbers = np.array([day.toordinal() for day in days])
    apart = np.abs(numbers[:, None] - numbers)
    is_weekend = np.array([day.weekday() >= SATURDAY for day in days])
    # A weekday resembles itself in other weeks, its neighbours, and the rest of the weekend or of the working week.
    resemblances = [apart % 7 == 0, np.cos(2 * np.pi * apart / 7), is_weekend[:, None] == is_weekend]
    return np.stack([np.exp(-apart / WANDER_DAYS), np.mean(resemblances, axis=0), apart == 0])
