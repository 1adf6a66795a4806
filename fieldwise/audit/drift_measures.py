"""Distances between two samples, each with the most that sampling alone would make of it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Sampling alone passes a bound once in e ** SURPRISE times, so that thousands of checks stay quiet together.
SURPRISE = math.log(1e6)


class Measure(NamedTuple):
    value: float = 0.0
    chance: float = 0.0
    usual_limit: float | None = None  # in place of the default, unless the user gave a limit


def psi(old: NDArray[Any], new: NDArray[Any], floor: float = 0.0) -> Measure:
    """The population stability index. Between samples of one population it is about chi-squared times their noise.

    `floor` is a share that is added to every bin, which bounds what a small bin adds when it empties.
    """
    if not new.sum():
        return Measure()
    old, new = old[old + new > 0], new[old + new > 0]
    # Half a row more keeps an empty bin finite. Shared out by both samples' sizes, it moves neither's shares apart.
    extra = max(0.5 / min(old.sum(), new.sum()), floor)
    before, after = ((bins / bins.sum() + extra) / (1 + extra * len(bins)) for bins in (old, new))
    freedom = len(old) - 1
    chance = (freedom + 2 * math.sqrt(freedom * SURPRISE) + 2 * SURPRISE) * (1 / old.sum() + 1 / new.sum())
    return Measure(float(((after - before) * np.log(after / before)).sum()), float(chance))


def share_change(old: int, old_rows: int, new: int, new_rows: int, only_rise: bool = False) -> Measure:
    """With Bernstein's bound."""
    if not new_rows:
        return Measure()
    change = new / new_rows - old / old_rows
    pooled = (old + new) / (old_rows + new_rows)
    noise = 1 / old_rows + 1 / new_rows
    chance = math.sqrt(2 * SURPRISE * pooled * (1 - pooled) * noise) + SURPRISE * noise / 3
    return Measure(max(change, 0.0) if only_rise else abs(change), chance)
