"""Decide whether a day's label rate is one that the recent days make plausible. The arithmetic is in log odds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from statistics import median, median_low

from fieldwise.gates.rate_forecast import Forecast, LabelCount, forecast, rate_of

RECENT_DAYS = 28  # how many days a forecast looks at
SIGMAS = 3.5  # the limits lie at least this many standard errors from the forecast
SLACK_ROWS = 2  # log odds overstate the difference between a few positives and none, so the limits allow this many more
OUTLIER_FACTOR = 3.0  # a day whose odds differ from the median's by this factor is left out of forecasts
LIMIT_ITERATIONS = 5

Days = Mapping[date, LabelCount]


@dataclass(frozen=True)
class RateCheck:
    """A label rate, with the rate that was expected and the limits that it must keep."""

    day: str | None  # None for a whole table
    rows: int
    rate: float
    expected: float
    low: float
    high: float

    @property
    def is_usual(self) -> bool:
        return self.low <= self.rate <= self.high


def check_days(new: Days, trusted: Days, factor: float) -> list[RateCheck]:
    """Check each new day against the trusted days, and against the new days that passed before it.

    The most ordinary days go first, so that two bad days cannot vouch for each other. With no trusted day, the one
    with the median rate is taken on trust. Odds within `factor` of the forecast always pass.
    """
    if not new:
        return []
    pending = dict(new)
    passed = dict(trusted)
    if not passed:
        by_rate = sorted(pending, key=lambda day: pending[day].log_odds)
        median_day = by_rate[len(by_rate) // 2]
        passed[median_day] = pending.pop(median_day)

    usual_log_odds = median(count.log_odds for count in passed.values())
    checks = []
    for day in sorted(pending, key=lambda day: abs(pending[day].log_odds - usual_log_odds)):
        expected = forecast(day, _reference_days(day, passed))
        check = _check(str(day), pending[day], expected, factor)
        checks.append(check)
        if check.is_usual:
            passed[day] = pending[day]
    return sorted(checks, key=lambda check: str(check.day))


def check_table(new: LabelCount, earlier: LabelCount, factor: float) -> RateCheck:
    """Check a table without days against the rows that the current model was trained on."""
    return _check(None, new, Forecast(earlier.log_odds, earlier.variance), factor)


def _check(day: str | None, count: LabelCount, expected: Forecast, factor: float) -> RateCheck:
    slack = SLACK_ROWS / count.rows
    return RateCheck(
        day=day,
        rows=count.rows,
        rate=count.positives / count.rows,
        expected=rate_of(expected.log_odds),
        low=max(_limit(expected, count.rows, factor, direction=-1) - slack, 0.0),
        high=min(_limit(expected, count.rows, factor, direction=1) + slack, 1.0),
    )


def _limit(expected: Forecast, rows: int, factor: float, direction: int) -> float:
    """Return the lower limit of the rate if `direction` is -1, and the upper limit if it is 1.

    In log odds, the limit lies max(log(factor), SIGMAS * standard error) from the forecast. The error depends on the
    rate. It is taken halfway between the forecast and the limit, so the limit is found by iteration.
    """
    expected_rate = rate_of(expected.log_odds)
    limit = expected_rate
    for _ in range(LIMIT_ITERATIONS):
        halfway = (limit + expected_rate) / 2
        sampling_variance = 1 / (rows * halfway * (1 - halfway))
        standard_error = math.sqrt(expected.variance + sampling_variance)
        distance = max(math.log(factor), SIGMAS * standard_error)
        limit = rate_of(expected.log_odds + direction * distance)
    return limit


def _reference_days(day: date, days: Days) -> Days:
    """Choose the days to forecast `day` from: the nearest ones, without outliers.

    An outlier is left out even though a person has accepted it, because it would widen the limits.
    """
    # A corrected day need not resemble its old self, which therefore counts only if there is no other day.
    others = [other for other in days if other != day] or [day]
    nearest = sorted(others, key=lambda other: (abs(other - day), other))[:RECENT_DAYS]
    usual_log_odds = median_low(days[other].log_odds for other in nearest)

    def is_ordinary(count: LabelCount) -> bool:
        allowed = math.log(OUTLIER_FACTOR) + 2 * math.sqrt(count.variance)
        return abs(count.log_odds - usual_log_odds) < allowed

    return {other: days[other] for other in nearest if is_ordinary(days[other])}
