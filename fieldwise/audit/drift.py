"""How far the fields of new rows lie from those of a model's rows.

Spark reduces each field's `drift_values` to a summary. The field's kind measures that summary, and this module sets
each measure beside its limit.
"""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from fieldwise.config.settings import DriftLimits, DriftSettings
from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import FittedField
from fieldwise.data.name_patterns import matching_in_order
from fieldwise.data.split_description import WindowSplit
from fieldwise.shards.samples import Samples
from fieldwise.stats.drift_measures import FieldSample, Measure
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary
from fieldwise.store.records import Record

MEASURES = tuple(DriftLimits.model_fields)

_Limits = dict[str, float | None]  # by measure; None switches a measure off


class FieldDrift(Record):
    """One field's measures and their limits. A measure that does not apply is 0, and one that is off has no limit."""

    field: str
    effect: float  # the highest ratio of a measure to its limit
    psi: float
    psi_limit: float | None
    quantile_distance: float
    quantile_distance_limit: float | None
    missing_change: float
    missing_change_limit: float | None
    out_of_range: float
    out_of_range_limit: float | None
    unseen_rise: float
    unseen_rise_limit: float | None

    def value_of(self, measure: str) -> float:
        return getattr(self, measure)

    def limit_of(self, measure: str) -> float | None:
        return getattr(self, limit_key(measure))


def limit_key(measure: str) -> str:
    return f"{measure}_limit"


def drift_readers(stats: Statistics, samples: Samples | None) -> dict[str, FittedField]:
    """Return stand-ins for the fields that read new rows in another way than the statistics do, such as hashed ones."""
    readers = {}
    for name, field in stats.fitted.items():
        reader = stats.kind_of(name).drift_reader(field, _sample_of(stats, name, samples))
        if reader is not field:
            readers[name] = reader
    return readers


def drift_values(
    stats: Statistics, name: str, column: Column, readers: Mapping[str, FittedField] | None = None
) -> NDArray[np.floating]:
    """Return the numbers to summarise for one field. `readers` is from `drift_readers`."""
    field = readers[name] if readers and name in readers else stats.fitted[name]
    return stats.kind_of(name).drift_values(field, column)


def drift_by_field(
    stats: Statistics,
    summaries: Mapping[str, Summary],
    settings: DriftSettings,
    samples: Samples | None = None,
    columns: Collection[str] = (),
) -> list[FieldDrift]:
    """Return a record for each summarised field, with the largest effect first.

    `drift.fields` may also name other `columns` of the table, such as a field that the model does not have yet.
    """
    given_limits = _given_limits(settings, dict.fromkeys([*stats.fields, *columns]))
    records = []
    for name, summary in summaries.items():
        measures = stats.kind_of(name).measure_drift(stats.fitted[name], summary, _sample_of(stats, name, samples))
        records.append(_with_limits(name, measures, given_limits[name], settings))
    return sorted(records, key=lambda record: -record.effect)


def _sample_of(stats: Statistics, name: str, samples: Samples | None) -> FieldSample | None:
    if samples is None:
        return None
    split = stats.origin.split
    valid_days = split.valid_days if isinstance(split, WindowSplit) else 1
    return FieldSample(samples.train.rows[name], samples.valid.rows[name], valid_days)


def _given_limits(settings: DriftSettings, names: Collection[str]) -> dict[str, _Limits]:
    """Return, by field, only the limits that the user gave. The most specific entry wins, measure by measure."""
    for_all_fields = settings.model_dump(include=set(MEASURES), exclude_unset=True)
    limits = {name: dict(for_all_fields) for name in names}
    for pattern, matches in matching_in_order(settings.fields, names, "drift.fields"):
        for name in matches:
            limits[name].update(settings.fields[pattern].model_dump(exclude_unset=True))
    return limits


def _with_limits(name: str, measures: Mapping[str, Measure], given: _Limits, settings: DriftSettings) -> FieldDrift:
    figures: dict[str, float | None] = {}
    effect = 0.0
    for key in MEASURES:
        measure = measures.get(key, Measure())
        default_limit = measure.usual_limit or getattr(settings, key)
        limit = given.get(key, default_limit)
        if limit is not None:
            limit = max(limit, measure.chance)
            effect = max(effect, measure.value / limit)
        figures[key] = measure.value
        figures[limit_key(key)] = limit
    return FieldDrift.model_validate({"field": name, "effect": effect, **figures})
