"""Forecast a day's label rate from the days around it.

The model is a Gaussian process:

    a day's log odds = a level that wanders slowly + an effect of its weekday + noise of its own + sampling error

How large the first three terms are differs between tables. So each combination of their standard deviations from
`SCALES` makes a forecast, and the forecasts are averaged by how well each combination explains the known days.
"""

import math
from collections.abc import Mapping
from datetime import date
from itertools import product
from typing import NamedTuple

import numpy as np

from fieldwise.gates.histogram import Floats

SCALES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
USUAL_SCALES = (0.05, 0.2, 0.05)  # the prior means for the wander, the weekday effect and the noise
WANDER_DAYS = 14  # the wander's correlation falls to 1/e over this many days
LEVEL_VARIANCE = 25.0  # so large that only the known days tell the level
SATURDAY = 5


class LabelCount(NamedTuple):
    """The rows of a day or of a table, and how many of them are positive."""

    rows: int
    positives: int

    @property
    def negatives(self) -> int:
        return self.rows - self.positives

    @property
    def log_odds(self) -> float:
        """The log odds, with half a row added to each label so that they are finite."""
        return math.log((self.positives + 0.5) / (self.negatives + 0.5))

    @property
    def variance(self) -> float:
        """The sampling variance of `log_odds`."""
        return 1 / (self.positives + 0.5) + 1 / (self.negatives + 0.5)


class Forecast(NamedTuple):
    log_odds: float
    variance: float  # of the forecast's error, without the sampling error of the day itself


def forecast(day: date, known: Mapping[date, LabelCount]) -> Forecast:
    log_odds = np.array([count.log_odds for count in known.values()])
    level = log_odds.mean()
    deviations = log_odds - level
    # These use the common rate. With its own rate, a day that happened to have more positives would weigh more.
    rate = rate_of(level)
    sampling_variances = [1 / (count.rows * rate * (1 - rate)) for count in known.values()]

    # From here on, the first axis of each array runs over the combinations of scales.
    scales = np.array(list(product(SCALES, repeat=len(USUAL_SCALES))))
    covariances = LEVEL_VARIANCE + np.tensordot(scales**2, _correlations([*known, day]), axes=1)
    among_known = covariances[:, :-1, :-1] + np.diag(sampling_variances)
    known_with_day = covariances[:, -1, :-1]
    day_variances = covariances[:, -1, -1]

    # Each combination's forecast is the Gaussian's conditional mean and variance, given the known days.
    precisions = np.linalg.inv(among_known)
    coefficients = np.einsum("cij,cj->ci", precisions, known_with_day)
    means = coefficients @ deviations
    variances = day_variances - (coefficients * known_with_day).sum(axis=1)

    # Its weight is its likelihood times an exponential prior on each scale.
    log_likelihoods = -(precisions @ deviations @ deviations + np.linalg.slogdet(among_known).logabsdet) / 2
    log_weights = log_likelihoods - (scales / USUAL_SCALES).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())

    mean = np.average(means, weights=weights)
    variance = np.average(variances + (means - mean) ** 2, weights=weights)
    return Forecast(float(level + mean), float(variance))


def rate_of(log_odds: float) -> float:
    """Return the sigmoid, in a form that cannot overflow."""
    return (1 + math.tanh(log_odds / 2)) / 2


def _correlations(days: list[date]) -> Floats:
    """Return the correlations of the wander, the weekday effect and the noise, with the shape (3, days, days)."""
    ordinals = np.array([day.toordinal() for day in days])
    days_apart = np.abs(ordinals[:, None] - ordinals)
    is_weekend = np.array([day.weekday() >= SATURDAY for day in days])

    same_weekday = days_apart % 7 == 0
    near_in_week = np.cos(2 * np.pi * days_apart / 7)
    same_part_of_week = is_weekend[:, None] == is_weekend

    wander = np.exp(-days_apart / WANDER_DAYS)
    weekday = np.mean([same_weekday, near_in_week, same_part_of_week], axis=0)
    noise = days_apart == 0
    return np.stack([wander, weekday, noise])
