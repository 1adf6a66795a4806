"""Distances between two samples, each with the most that sampling alone would make of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.stats.summary import Summary

# Sampling alone exceeds a bound with the probability exp(-SURPRISE), so that thousands of checks stay quiet together.
SURPRISE = math.log(1e6)
MAX_DAY_SHARE = 0.9  # a value with more of the train rows could fill a sample by chance
MIN_DAY_ROWS = 100
MIN_UNSHARED_SHARE = 0.1  # less than that of one weekday


class FieldSample(NamedTuple):
    """One field's raw values, in samples of the rows that a model was trained and validated on."""

    train: Column
    valid: Column
    valid_days: int = 1  # the days that the validation rows span, if the model had a window


class Measure(NamedTuple):
    value: float = 0.0
    chance: float = 0.0  # the most that sampling alone would give; no limit is set below it
    usual_limit: float | None = None  # replaces the default limit, but not one that the user gave


def psi(old: NDArray[Any], new: NDArray[Any], floor: float = 0.0) -> Measure:
    """Return the population stability index of two histograms with the same bins.

    `floor` is a share that is added to every bin, which bounds what a small bin contributes when it empties.
    """
    if not new.sum():
        return Measure()
    is_used = old + new > 0
    old = old[is_used]
    new = new[is_used]

    # Half a row more keeps an empty bin finite. Both samples get the same share, so equal shares stay equal.
    extra = max(0.5 / min(old.sum(), new.sum()), floor)
    before = _smoothed_shares(old, extra)
    after = _smoothed_shares(new, extra)
    index = ((after - before) * np.log(after / before)).sum()

    # Between samples of one population, the index is about chi-squared times (1 / old rows + 1 / new rows).
    freedom = len(old) - 1
    chi_squared_bound = freedom + 2 * math.sqrt(freedom * SURPRISE) + 2 * SURPRISE
    chance = chi_squared_bound * (1 / old.sum() + 1 / new.sum())
    return Measure(float(index), float(chance))


def _smoothed_shares(counts: NDArray[Any], extra: float) -> NDArray[np.float64]:
    return (counts / counts.sum() + extra) / (1 + extra * len(counts))


def share_change(old: int, old_rows: int, new: int, new_rows: int, only_rise: bool = False) -> Measure:
    """Return how far `new / new_rows` lies from `old / old_rows`. Its chance is Bernstein's bound."""
    if not new_rows:
        return Measure()
    change = new / new_rows - old / old_rows
    pooled = (old + new) / (old_rows + new_rows)
    noise = 1 / old_rows + 1 / new_rows
    chance = math.sqrt(2 * SURPRISE * pooled * (1 - pooled) * noise) + SURPRISE * noise / 3
    return Measure(max(change, 0.0) if only_rise else abs(change), chance)


def follows_the_day(train_counts: Sequence[int], train_rows: int, sample: FieldSample | None, new: Summary) -> bool:
    """Whether a field has one value a day, as the weekday does. A change of that value is no drift.

    Such a field varied in the train rows, but has one value in the new rows and one for each validation day.
    """
    if sample is None or len(new.values) != 1:
        return False
    has_varied = 0 < max(train_counts, default=0) <= MAX_DAY_SHARE * train_rows
    if not has_varied or len(sample.valid) < MIN_DAY_ROWS:
        return False
    train = sample.train.drop_null()
    valid = sample.valid.drop_null()
    valid_values = len(valid.unique())
    if valid_values == 1:
        return True
    if not 1 < valid_values <= sample.valid_days:
        return False
    # A field that has a few values on every day also has so few. But it has the same ones in both splits.
    return max(_unshared_share(train, valid), _unshared_share(valid, train)) >= MIN_UNSHARED_SHARE


def _unshared_share(column: Column, other: Column) -> float:
    """Return the share of a column's rows whose value the other column lacks."""
    other_values = set(other.to_pylist())
    unshared_rows = sum(value not in other_values for value in column.to_pylist())
    return unshared_rows / max(len(column), 1)
