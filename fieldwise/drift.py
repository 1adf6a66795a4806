"""How far a table's fields lie from the train rows, from a summary of each."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.columns import Column
from fieldwise.cuts import running_total
from fieldwise.numeric_field import NumericField
from fieldwise.roles import matching_in_order
from fieldwise.settings import DriftLimits, DriftSettings
from fieldwise.statistics import Statistics
from fieldwise.summary import Summary
from fieldwise.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary

MEASURES = tuple(DriftLimits.model_fields)
PSI_BINS = 10
RARE_COUNT = 10
# Sampling alone passes a bound once in e ** SURPRISE times, so that thousands of checks stay quiet together.
SURPRISE = math.log(1e6)

Measured = dict[str, tuple[float, float]]  # each measure, and the most that sampling alone would make of it


def drift_values(stats: Statistics, name: str, column: Column) -> NDArray[np.floating]:
    """What is summarised: a field's numbers, or its ids with all but the most frequent as one."""
    if name in stats.numeric:
        return stats[name].rule.missing.read(column, name)
    return stats.categorical[name].ids(column).clip(max=FIRST_ID + PSI_BINS).astype(np.float32)


def measure_drift(stats: Statistics, summaries: Mapping[str, Summary], settings: DriftSettings) -> list[dict[str, Any]]:
    """One line a field, the largest `effect` first. That is the highest ratio of a measure to its limit."""
    limits = {name: settings.model_dump(include=set(MEASURES)) for name in summaries}
    for pattern, names in matching_in_order(settings.fields, summaries, "drift.fields"):
        for name in names:
            limits[name] |= settings.fields[pattern].model_dump(exclude_unset=True)
    lines = []
    for name, summary in summaries.items():
        if name in stats.numeric:
            measured = _numeric_drift(stats[name], summary)
        else:
            measured = _category_drift(stats.categorical[name], summary)
        line: dict[str, Any] = {"field": name, "effect": 0.0}
        for measure in MEASURES:
            value, chance = measured.get(measure, (0.0, 0.0))
            limit = None if limits[name][measure] is None else max(limits[name][measure], chance)
            line |= {
                measure: value,
                f"{measure}_limit": limit,
                "effect": max(line["effect"], value / (limit or math.inf)),
            }
        lines.append(line)
    return sorted(lines, key=lambda line: -line["effect"])


def _numeric_drift(field: NumericField, new: Summary) -> Measured:
    old, inner, new = field.summary, field.edges(PSI_BINS)[1:-1], _snapped(field, new)
    binned = [
        np.append(np.diff(_rows_up_to(own, inner), prepend=0, append=own.count), own.missing) for own in (old, new)
    ]
    rows, new_rows = old.count + old.missing, new.count + new.missing
    measured = {"psi": _psi(*binned), "missing_change": _change(old.missing, rows, new.missing, new_rows)}
    low, high = old.values[[0, -1]] if old.count else (np.inf, -np.inf)
    outside = int(new.counts[(new.values < low) | (new.values > high)].sum())
    measured["out_of_range"] = _change(0, old.count or rows, outside, new.count)

    # A value that most rows hold would hide any change in the others. Its share is PSI's to watch.
    common = old.values[old.counts * 2 > old.count] if field.varies else old.values[:0]
    rest = [(own.values[keep], own.counts[keep]) for own in (old, new) for keep in [~np.isin(own.values, common)]]
    if all(len(values) for values, _ in rest):
        grid = np.concatenate([values for values, _ in rest])
        shares = [running_total(n)[np.searchsorted(values, grid, "right")] / n.sum() for values, n in rest]
        chance = math.sqrt((SURPRISE + math.log(2)) / 2 * sum(1 / counts.sum() for _, counts in rest))
        blur = sum(own.error / counts.sum() for own, (_, counts) in zip((old, new), rest, strict=True))
        measured["quantile_distance"] = float(np.abs(shares[0] - shares[1]).max()), float(chance + blur)
    elif len(rest[0][0]) and new.count:  # only that value is left
        due = rest[0][1].sum() / old.count * new.count
        measured["quantile_distance"] = 1.0, float(due < 2 * SURPRISE)
    return measured


def _snapped(field: NumericField, new: Summary) -> Summary:
    """0.1 as a float32 is the train rows' 0.1, and neither out of their range nor on the other side of a tie."""
    if not field.count:
        return new
    known = field.summary.values
    nearest = known[np.searchsorted(known[:-1] / 2 + known[1:] / 2, new.values)]
    is_same = np.abs(new.values - nearest) <= np.minimum(2.0**-23 * np.abs(nearest), field.spread / 1000)
    return replace(new, values=np.where(is_same, nearest, new.values))


def _rows_up_to(summary: Summary, edges: NDArray[np.float64]) -> NDArray[np.int64]:
    return running_total(summary.counts)[np.searchsorted(summary.values, edges, "right")]


def _category_drift(field: Vocabulary, new: Summary) -> Measured:
    by_id = np.bincount(new.values.astype(int), new.counts, FIRST_ID + PSI_BINS + 1)
    rows, missing = field.rows, int(by_id[MISSING_ID])
    counts = np.trim_zeros(np.array(field.counts, np.int64), "b")  # appended categories were not counted
    # Rare categories were kept by luck, so fresh rows hold more unseen ones than the train rows did (Good-Turing).
    lucky = counts[counts == counts[-1]].sum() if len(counts) and counts[-1] <= RARE_COUNT else 0
    unseen = 0 if field.buckets else rows - field.missing - int(counts.sum() - lucky)
    frequent = counts[:PSI_BINS][counts[:PSI_BINS] > RARE_COUNT]
    old_bins = np.append(frequent, field.missing)
    new_bins = np.append(by_id[FIRST_ID : FIRST_ID + len(frequent)], missing)
    rise, chance = _change(
        unseen, rows - field.missing or rows, int(by_id[UNSEEN_ID]), new.count - missing, signed=True
    )
    return {
        "psi": _psi(np.append(old_bins, rows - old_bins.sum()), np.append(new_bins, new.count - new_bins.sum())),
        "missing_change": _change(field.missing, rows, missing, new.count),
        "unseen_rise": (max(rise, 0.0), chance),
    }


def _psi(old: NDArray[Any], new: NDArray[Any]) -> tuple[float, float]:
    """The population stability index. Between samples of one population it is about chi-squared times their noise."""
    if not new.sum():
        return 0.0, 0.0
    old, new = old[old + new > 0], new[old + new > 0]
    # Half a row more keeps an empty bin finite. Shared out by both samples' sizes, it moves neither's shares apart.
    extra = 0.5 / min(old.sum(), new.sum())
    before, after = ((own / own.sum() + extra) / (1 + extra * len(own)) for own in (old, new))
    freedom = len(old) - 1
    chance = (freedom + 2 * math.sqrt(freedom * SURPRISE) + 2 * SURPRISE) * (1 / old.sum() + 1 / new.sum())
    return float(((after - before) * np.log(after / before)).sum()), float(chance)


def _change(old: int, old_rows: int, new: int, new_rows: int, signed: bool = False) -> tuple[float, float]:
    """Of a share, with Bernstein's bound."""
    if not new_rows:
        return 0.0, 0.0
    change, pooled = new / new_rows - old / old_rows, (old + new) / (old_rows + new_rows)
    noise = 1 / old_rows + 1 / new_rows
    chance = math.sqrt(2 * SURPRISE * pooled * (1 - pooled) * noise) + SURPRISE * noise / 3
    return change if signed else abs(change), chance
