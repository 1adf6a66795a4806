from datetime import date, timedelta

import numpy as np
import pytest

from fieldwise.gates.label_rates import check_days
from fieldwise.gates.rate_forecast import LabelCount

MONDAY = date(2026, 1, 5)
FACTOR = 1.6


def days(rates, first=0, rows=5000):
    return {
        MONDAY + timedelta(first + number): LabelCount(rows, round(rows * rate)) for number, rate in enumerate(rates)
    }


def unusual(new, trusted):
    return [check.day[-2:] for check in check_days(new, trusted, FACTOR) if not check.is_usual]


@pytest.mark.parametrize("rate", [3 / 5000, 0.9, 0.05, 1.0], ids=["3 clicks", "inverted", "halved", "tenfold"])
@pytest.mark.parametrize("is_first_night", [False, True])
def test_two_bad_days_after_four_good_ones_are_both_named(rate, is_first_night):
    good, bad = days([0.1, 0.104, 0.095, 0.1]), days([rate, rate], first=4)

    assert (unusual(good | bad, {}) if is_first_night else unusual(bad, good)) == ["09", "10"]


def test_rewritten_days_are_held_to_the_other_days_as_they_were():
    assert unusual(days([0.05] * 3), days([0.1] * 3)) == ["05", "06", "07"]
    assert unusual(days([0.1], first=5), days([0.1] * 5 + [0.05])) == []


def test_a_weekday_is_held_to_its_own_rate():
    weeks = days(([0.1] * 5 + [0.2] * 2) * 2 + [0.1] * 5)

    assert unusual(days([0.2], first=19), weeks) == []
    assert unusual(days([0.1], first=19), weeks) == ["24"]


def test_a_table_whose_days_differ_widely_gets_wider_limits():
    quiet, wild = days([0.2] * 6), days([0.2, 0.12, 0.3, 0.15, 0.28, 0.2])
    new = days([0.35], first=6)

    assert (unusual(new, quiet), unusual(new, wild)) == (["11"], [])
    assert unusual(days([0.001], first=6), wild) == ["11"]


def test_one_odd_day_that_was_accepted_widens_no_limit():
    assert unusual(days([0.05], first=12), days([0.1] * 10 + [0.001, 0.1])) == ["17"]


@pytest.mark.parametrize(("rows", "rate"), [(100, 0.3), (1000, 0.003), (5000, 0.1), (10**7, 0.01)])
def test_sampling_and_weekends_raise_no_alarm(rows, rate):
    random = np.random.default_rng(0)
    for _ in range(10):
        rates = rate * np.resize([1, 1, 1, 1, 1, 1.2, 1.2], 30)
        month = list(days(random.binomial(rows, rates) / rows, rows=rows).items())
        for night in range(3, 30):
            assert unusual(dict([month[night]]), dict(month[:night])) == []


@pytest.mark.parametrize("first", range(7))
def test_once_each_weekday_is_known_a_halved_rate_is_stopped_on_any_of_them(first):
    random = np.random.default_rng(first)
    rates = np.resize([0.1, 0.085, 0.08, 0.09, 0.105, 0.13, 0.125], 40)[first:]
    month = list(days(random.binomial(5000, rates) / 5000, first).items())

    for night in range(7, 30):
        (day, count), earlier = month[night], dict(month[:night])
        assert unusual({day: count}, earlier) == []
        assert unusual({day: LabelCount(count.rows, count.positives // 2)}, earlier) == [f"{day:%d}"]
