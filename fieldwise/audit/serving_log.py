"""What a ranking service logged, and the checks on one block of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.audit.findings import Tally, Values
from fieldwise.config.settings import AuditSettings
from fieldwise.data.columns import Column, is_text, to_numbers, to_text
from fieldwise.data.split import parse_times
from fieldwise.errors import InputError
from fieldwise.serving.scorer import Scorer
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import SHORT_FLOATS
from fieldwise.stats.views import ID, NUMERIC_VIEWS, RAW, SCORE, STATS_ID, numeric_view, view_fields
from fieldwise.stats.vocabulary import FIRST_ID, MISSING_ID

SCORE_DIGITS = 1e-6  # a score logged to six decimals is still right
_NEVER_SEEN = "\uffff"  # no character, and so no category


@dataclass(frozen=True)
class LogColumns:
    """The log's names for what it holds."""

    key: Sequence[str]
    raw: Mapping[str, str]  # by field; only those that are logged
    views: Mapping[str, Mapping[str, str]]  # by view, then by field; only those that the log has
    score: str | None
    stats_id: str | None
    stand_ins: Mapping[str, str]  # for a field whose raw value is not logged, the column of its input or id

    @classmethod
    def find(
        cls,
        stats: Statistics,
        key: Sequence[str],
        settings: AuditSettings,
        present: Sequence[str],
        omits_nulls: bool = False,
    ) -> Self:
        """With `omits_nulls`, as in JSON, a view that most fields have counts as null for the others."""

        def named(default: str, view: str = "", field: str = "") -> str:
            pattern = settings.patterns.get(view)  # type: ignore[call-overload]
            return settings.rename.get(default) or (pattern.replace("{}", field) if pattern else default)

        not_logged = {ours for ours, theirs in settings.rename.items() if theirs is None}
        raw = {name: named(name, RAW, name) for name in stats.fields if name not in not_logged}
        optional = {pair: column.name for pair, column in view_fields(stats, [*NUMERIC_VIEWS, ID]).items()}
        optional |= {(name, name): name for name in (SCORE, STATS_ID)}
        for ours, theirs in settings.rename.items():
            if ours not in {*key, *stats.fields, *optional.values()}:
                raise InputError(f"`audit.rename` has {ours!r}, which is nothing that is audited.")
            if theirs is None and ours in key:
                raise InputError(f"`audit.rename` says that {ours!r} is not logged, but rows are matched by that key.")
            if theirs is not None and theirs not in present:
                raise InputError(f"`audit.rename` maps {ours!r} to {theirs!r}, but the log has no column {theirs!r}.")

        # A field or key may itself be called "score" or "price__bucket".
        taken, has, wanted = {*raw.values(), *map(named, key)}, set(present), dict[str, dict[str, str]]()
        for (name, view), default in optional.items():
            if default not in not_logged and named(default, view, name) not in taken:
                wanted.setdefault(view, {})[name] = named(default, view, name)
        views = {}
        for view, columns in wanted.items():
            if found := {name: column for name, column in columns.items() if column in has}:
                views[view] = columns if omits_nulls and 2 * len(found) > len(columns) else found
        if unmatched := [view for view in settings.patterns if view != RAW and view not in views]:
            raise InputError(f"`audit.patterns.{unmatched[0]}` matches no column of the log. Correct it or remove it.")
        score, stats_id = (views.pop(name, {}).get(name) for name in (SCORE, STATS_ID))

        # With no raw value to follow from, a field's views cannot be checked. They can still stand in for it.
        used = {**views.get("input", {}), **views.get(ID, {})}
        hashed = {name for name, vocabulary in stats.categorical.items() if vocabulary.buckets}
        stand_ins = {name: column for name, column in used.items() if name not in raw and name not in hashed}
        if len(raw) + len(stand_ins) < len(stats.fields):
            score = None
        checked = {view: {name: columns[name] for name in columns if name in raw} for view, columns in views.items()}
        views = {view: columns for view, columns in checked.items() if columns}
        return cls([named(name) for name in key], raw, views, score, stats_id, stand_ins)

    @property
    def checks(self) -> list[tuple[str, str]]:
        """The field and view of each check that the log allows by itself."""
        whole = [(name, name) for name, column in ((SCORE, self.score), (STATS_ID, self.stats_id)) if column]
        return [(name, view) for view, columns in self.views.items() for name in columns] + whole

    def numbers(self, stats: Statistics) -> list[str]:
        """The columns that hold numbers."""
        viewed = [column for columns in self.views.values() for column in columns.values()]
        raw = [column for name, column in self.raw.items() if name in stats.numeric]
        return [*raw, *viewed, *self.stand_ins.values(), *filter(None, [self.score])]

    def all(self, stats: Statistics) -> list[str]:
        return [*self.key, *self.raw.values(), *self.numbers(stats), *filter(None, [self.stats_id])]


def as_offline(block: pa.Table, types: Mapping[str, pa.DataType]) -> pa.Table:
    """Give a text log's columns back what text loses: that 40.7 was a float32, and that a key was a time."""
    columns = dict(zip(block.column_names, block.columns, strict=True))
    for name, kind in types.items():
        if kind in SHORT_FLOATS:
            columns[name] = pa.array(to_numbers(columns[name], name)).cast(kind, safe=False)
        elif pa.types.is_timestamp(kind) and is_text(columns[name]):
            columns[name] = parse_times(columns[name], name).cast(pa.timestamp("us"))
    return pa.table(columns)


def check_block(
    tally: Tally, scorer: Scorer, names: LogColumns, block: Mapping[str, Column], keys: Column, score_tolerance: float
) -> None:
    """Whether all else in the log follows from its own raw values. A fault is counted only where it first shows."""
    stats, raw = tally.stats, {name: block[column] for name, column in names.raw.items()}
    numeric = {name: field for name, field in stats.numeric.items() if name in raw}
    categorical = {name: vocabulary for name, vocabulary in stats.categorical.items() if name in raw}
    numbers = {name: field.rule.missing.raw_numbers(raw[name], names.raw[name]) for name, field in numeric.items()}
    is_wrong = np.zeros(len(keys), bool)
    for view, columns in names.views.items():
        found = {name: to_numbers(block[column], column) for name, column in columns.items()}
        given: Mapping[str, Values] = numbers
        expected: Mapping[str, Values]
        if view == ID:
            found = {name: np.where(np.isnan(ids), MISSING_ID, ids) for name, ids in found.items()}
            given = {name: vocabulary.texts(raw[name]) for name, vocabulary in categorical.items()}
            expected = {name: vocabulary.ids(raw[name]) for name, vocabulary in categorical.items()}
        else:
            expected = {name: numeric_view(field, view, numbers[name]) for name, field in numeric.items()}
        is_wrong |= tally.compare(view, keys, given, found, expected)
    if names.stats_id:
        ids = to_text(block[names.stats_id], names.stats_id).to_numpy(zero_copy_only=False)
        is_stale = (ids != stats.id) & (ids != "")
        _record(tally, STATS_ID, keys, is_stale, ids, np.full(len(ids), stats.id, object))
        is_wrong |= is_stale
    if names.score:
        for name, column in names.stand_ins.items():
            raw[name] = _implied_raw(stats, name, to_numbers(block[column], column))
        logged, due = to_numbers(block[names.score], names.score), scorer.predict(pa.table(raw))
        logits = np.abs(np.log(due.clip(1e-300) / (1 - due).clip(1e-16)))
        agrees = np.abs(logged - due) <= score_tolerance * logits.clip(1) * due * (1 - due) + SCORE_DIGITS
        _record(tally, SCORE, keys, ~agrees & ~is_wrong, logged, due)


def _implied_raw(stats: Statistics, name: str, used: Values) -> Column:
    """Raw values that give these inputs or ids."""
    if name in stats.numeric:
        return pa.array(used.astype(np.float64) + stats[name].center)
    token_of = dict(enumerate(stats.categorical[name].tokens, FIRST_ID)) | {MISSING_ID: ""}
    return pa.array([token_of.get(id_, _NEVER_SEEN) for id_ in np.nan_to_num(used, nan=MISSING_ID).tolist()])


def _record(tally: Tally, name: str, keys: Column, is_wrong: NDArray[np.bool_], found: Values, due: Values) -> None:
    if len(rows := tally.count(name, name, np.flatnonzero(is_wrong), due, found, due)):
        tally.keep(name, name, keys, rows, due, found, due)
