"""Whether a day's label rate is one that the recent days make plausible. The arithmetic is in log odds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np

RECENT_DAYS = 28
LEVEL_DAYS = 7  # a whole week, so that no weekday weighs more than another
SAMPLING_SIGMAS = 4.0
SPREAD_SIGMAS = 3.5
SPREAD_QUANTILE = 0.8  # of the errors, so that one odd day that was accepted widens no limit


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


@dataclass(frozen=True)
class RateCheck:
    day: str | None  # None for a whole table
    rows: int
    rate: float
    expected: float
    low: float
    high: float

    @property
    def is_usual(self) -> bool:
        return self.low <= self.rate <= self.high


Days = Mapping[date, LabelCount]


def check_days(new: Days, trusted: Days, factor: float) -> list[RateCheck]:
    """Check each new day against the trusted days, and against the new days that passed before it.

    The most ordinary days go first, so that two bad days cannot vouch for each other. With no trusted day, the one
    with the median rate is taken on trust.
    """
    pending, passed, checks = dict(new), dict(trusted), []
    if pending and not passed:
        middle = sorted(pending, key=lambda day: pending[day].log_odds)[len(pending) // 2]
        passed[middle] = pending.pop(middle)
    level = median(count.log_odds for count in passed.values()) if passed else 0.0
    for day in sorted(pending, key=lambda day: abs(pending[day].log_odds - level)):
        check = _check_day(day, pending[day], _nearest(day, passed, RECENT_DAYS), factor)
        checks.append(check)
        if check.is_usual:
            passed[day] = pending[day]
    return sorted(checks, key=lambda check: str(check.day))


def check_table(new: LabelCount, earlier: LabelCount, factor: float) -> RateCheck:
    """For a table without days, against the rows of the current model."""
    return _check(None, new, earlier.log_odds, earlier.variance, 0.0, factor)


def _check_day(day: date, count: LabelCount, recent: Days, factor: float) -> RateCheck:
    variances = [other.variance for other in recent.values()]
    expected_variance = median(variances) / min(len(recent), LEVEL_DAYS)
    if any(other.weekday() == day.weekday() for other in recent):
        expected_variance += median(variances) / math.ceil(len(recent) / 7)
    return _check(str(day), count, _expected(day, recent), expected_variance, _spread(recent), factor)


def _check(
    day: str | None, count: LabelCount, expected: float, expected_variance: float, spread: float, factor: float
) -> RateCheck:
    rate = (count.positives + 0.5) / (count.rows + 1)
    pooled = (rate + _rate(expected)) / 2
    sampling = math.sqrt(1 / (count.rows * pooled * (1 - pooled)) + expected_variance)
    allowed = max(math.log(factor), math.hypot(SAMPLING_SIGMAS * sampling, SPREAD_SIGMAS * spread))
    # Half a row more leaves no day outside the limits merely because it has no positive, or no negative.
    low = _rate(expected - allowed) - 0.5 / count.rows
    high = _rate(expected + allowed) + 0.5 / count.rows
    return RateCheck(day, count.rows, count.positives / count.rows, _rate(expected), max(low, 0.0), min(high, 1.0))


def _expected(day: date, others: Days) -> float:
    """The level of the nearest days, plus how far this weekday lay from the level in other weeks."""
    same_weekday = [other for other in others if other.weekday() == day.weekday()]
    offsets = [others[other].log_odds - _level(other, others) for other in same_weekday]
    return _level(day, others) + (median(offsets) if offsets else 0.0)


def _level(day: date, days: Days) -> float:
    return median(count.log_odds for count in _nearest(day, days, LEVEL_DAYS).values())


def _spread(days: Days) -> float:
    """The standard deviation of `_expected`'s error, each day left out in turn, less what sampling explains."""
    if len(days) < 2:
        return 0.0
    errors = [
        abs(count.log_odds - _expected(day, {other: days[other] for other in days if other != day}))
        for day, count in days.items()
    ]
    deviation = float(np.quantile(errors, SPREAD_QUANTILE)) / NormalDist().inv_cdf((1 + SPREAD_QUANTILE) / 2)
    sampling = 2 * median(count.variance for count in days.values())  # of the day, and of those that predict it
    few_days = 1 + 4 / len(days)  # they may understate the spread
    return math.sqrt(max(deviation**2 - sampling, 0.0) * few_days)


def _nearest(day: date, days: Days, most: int) -> Days:
    return {other: days[other] for other in sorted(days, key=lambda other: (abs(other - day), other))[:most]}


def _rate(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
