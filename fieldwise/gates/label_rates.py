"""Whether a day's label rate is one that the recent days make plausible. The arithmetic is in log odds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from statistics import median, median_low

from fieldwise.gates.rate_forecast import Forecast, LabelCount, forecast, rate_of

RECENT_DAYS = 28
SIGMAS = 3.5
SLACK_ROWS = 2  # log odds overstate the difference between a few positives and none
ODD_FACTOR = 3.0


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
        check = _check(str(day), pending[day], forecast(day, _references(day, passed)), factor)
        checks.append(check)
        if check.is_usual:
            passed[day] = pending[day]
    return sorted(checks, key=lambda check: str(check.day))


def check_table(new: LabelCount, earlier: LabelCount, factor: float) -> RateCheck:
    """For a table without days, against the rows of the current model."""
    return _check(None, new, Forecast(earlier.log_odds, earlier.variance), factor)


def _check(day: str | None, count: LabelCount, expected: Forecast, factor: float) -> RateCheck:
    low = max(_limit(expected, count.rows, factor, direction=-1) - SLACK_ROWS / count.rows, 0.0)
    high = min(_limit(expected, count.rows, factor, direction=1) + SLACK_ROWS / count.rows, 1.0)
    return RateCheck(day, count.rows, count.positives / count.rows, rate_of(expected.log_odds), low, high)


def _limit(expected: Forecast, rows: int, factor: float, direction: int) -> float:
    """Sampling error depends on the rate. It is taken halfway to the limit, which a few rounds find."""
    limit = expected_rate = rate_of(expected.log_odds)
    for _ in range(5):
        halfway = (limit + expected_rate) / 2
        error = math.sqrt(expected.variance + 1 / (rows * halfway * (1 - halfway)))
        limit = rate_of(expected.log_odds + direction * max(math.log(factor), SIGMAS * error))
    return limit


def _references(day: date, days: Days) -> Days:
    """The nearest days. One that lies far from most of them widens no limit, although a person has accepted it."""
    others = [other for other in days if other != day] or [day]  # a corrected day need not be like its old self
    nearest = sorted(others, key=lambda other: (abs(other - day), other))[:RECENT_DAYS]
    middle = median_low(days[other].log_odds for other in nearest)

    def is_ordinary(count: LabelCount) -> bool:
        return abs(count.log_odds - middle) < math.log(ODD_FACTOR) + 2 * math.sqrt(count.variance)

    return {other: days[other] for other in nearest if is_ordinary(days[other])}
