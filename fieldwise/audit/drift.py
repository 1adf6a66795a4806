"""How far a table's fields lie from a model's rows, from a summary of each."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.audit.category_drift import CategoryReference
from fieldwise.audit.drift_measures import SURPRISE, Measure, psi, share_change
from fieldwise.config.settings import DriftLimits, DriftSettings
from fieldwise.data.columns import Column
from fieldwise.data.field_plan import matching_in_order
from fieldwise.shards.samples import Samples
from fieldwise.stats.cuts import running_total
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary
from fieldwise.stats.vocabulary import Vocabulary

MEASURES = tuple(DriftLimits.model_fields)
PSI_BINS = 10
MAX_DAY_SHARE = 0.9  # a value with more of the train rows could fill a sample by chance
MIN_DAY_ROWS = 100


def drift_values(
    stats: Statistics, name: str, column: Column, hashed: Mapping[str, Vocabulary] | None = None
) -> NDArray[np.floating]:
    """What is summarised: a field's numbers, or its ids. `hashed` is what `sampled_categories` gave."""
    if name in stats.numeric:
        return stats[name].rule.missing.read(column, name)
    return (hashed or {}).get(name, stats.categorical[name]).ids(column).astype(np.float64)


def sampled_categories(stats: Statistics, samples: Samples | None) -> dict[str, Vocabulary]:
    """A vocabulary for each hashed field."""
    hashed = [field for field in stats.categorical.values() if field.buckets]
    return {field.name: CategoryReference.of(field, samples).known for field in hashed}


def measure_drift(
    stats: Statistics,
    summaries: Mapping[str, Summary],
    settings: DriftSettings,
    samples: Samples | None = None,
    columns: Collection[str] = (),
) -> list[dict[str, Any]]:
    """One line a field, the largest `effect` first. That is the highest ratio of a measure to its limit.

    `drift.fields` may also name other `columns` of the table, such as a field that the model does not have yet.
    """
    names = dict.fromkeys([*stats.fields, *columns])
    given = {name: settings.model_dump(include=set(MEASURES), exclude_unset=True) for name in names}
    for pattern, matched in matching_in_order(settings.fields, names, "drift.fields"):
        for name in matched:
            given[name] |= settings.fields[pattern].model_dump(exclude_unset=True)
    lines = []
    for name, summary in summaries.items():
        if name in stats.numeric:
            measured = _numeric_drift(stats[name], summary)
        else:
            measured = CategoryReference.of(stats.categorical[name], samples).measure(summary)
        if samples and _follows_the_day(stats, name, samples, summary):
            measured = {"missing_change": measured["missing_change"]}
        line: dict[str, Any] = {"field": name, "effect": 0.0}
        for measure in MEASURES:
            value, chance, usual_limit = measured.get(measure, Measure())
            limit = given[name].get(measure, usual_limit or getattr(settings, measure))
            if limit is not None:
                limit = max(limit, chance)
                line["effect"] = max(line["effect"], value / limit)
            line |= {measure: value, f"{measure}_limit": limit}
        lines.append(line)
    return sorted(lines, key=lambda line: -line["effect"])


def _follows_the_day(stats: Statistics, name: str, samples: Samples, new: Summary) -> bool:
    """As the weekday does: it varied in training, but has one value in the validation rows and one in the new rows."""
    if len(new.values) != 1:
        return False
    if name in stats.numeric:
        counts, rows = stats[name].summary.counts.tolist(), stats[name].count
    else:
        counts, rows = list(stats.categorical[name].counts), stats.categorical[name].rows
    valid = samples.valid.rows[name]
    has_varied = 0 < max(counts, default=0) <= MAX_DAY_SHARE * rows
    return has_varied and len(valid) >= MIN_DAY_ROWS and len(valid.drop_null().unique()) == 1


def _numeric_drift(field: NumericField, new: Summary) -> dict[str, Measure]:
    old, inner, new = field.summary, field.edges(PSI_BINS)[1:-1], _snapped(field, new)
    old_bins, new_bins = (
        np.append(np.diff(_rows_up_to(own, inner), prepend=0, append=own.count), own.missing) for own in (old, new)
    )
    rows, new_rows = old.count + old.missing, new.count + new.missing
    measured = {
        "psi": psi(old_bins, new_bins),
        "missing_change": share_change(old.missing, rows, new.missing, new_rows),
    }
    low, high = old.values[[0, -1]] if old.count else (np.inf, -np.inf)
    outside = int(new.counts[(new.values < low) | (new.values > high)].sum())
    measured["out_of_range"] = share_change(0, old.count or rows, outside, new.count)

    # A value that most rows hold would hide any change in the others. Its share is PSI's to watch.
    common = old.values[old.counts * 2 > old.count] if field.varies else old.values[:0]
    rest = [(own.values[keep], own.counts[keep]) for own in (old, new) for keep in [~np.isin(own.values, common)]]
    if all(len(values) for values, _ in rest):
        grid = np.concatenate([values for values, _ in rest])
        shares = [running_total(n)[np.searchsorted(values, grid, "right")] / n.sum() for values, n in rest]
        chance = math.sqrt((SURPRISE + math.log(2)) / 2 * sum(1 / counts.sum() for _, counts in rest))
        blur = sum(own.error / counts.sum() for own, (_, counts) in zip((old, new), rest, strict=True))
        measured["quantile_distance"] = Measure(float(np.abs(shares[0] - shares[1]).max()), float(chance + blur))
    elif len(rest[0][0]) and new.count:  # only that value is left
        due = rest[0][1].sum() / old.count * new.count
        measured["quantile_distance"] = Measure(1.0, float(due < 2 * SURPRISE))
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
