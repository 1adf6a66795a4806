"""Find out which columns of a serving log hold what, from their names and the `audit` settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fieldwise.audit.findings import Check
from fieldwise.config.settings import AuditSettings
from fieldwise.data.kinds.numeric.views import RAW
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID, view_fields

ColumnsByView = dict[str, dict[str, str]]  # by view, and then by field


@dataclass(frozen=True)
class LogColumns:
    """The names of the log's columns. What the log does not hold is left out, or is None."""

    key: Sequence[str]
    raw: Mapping[str, str]  # by field
    views: ColumnsByView
    score: str | None
    stats_id: str | None
    stand_ins: Mapping[str, str]  # for a field whose raw value is not logged, the column of its input or its id

    @classmethod
    def find(
        cls,
        stats: Statistics,
        key: Sequence[str],
        settings: AuditSettings,
        present: Sequence[str],
        omits_nulls: bool = False,
    ) -> Self:
        """Match the model's fields with the columns that are `present` in the log.

        A format that `omits_nulls`, as JSON does, has no trace of a column that is always null. There, a view that
        most fields have counts as logged, and null, for the others.
        """
        optional = _optional_columns(stats)
        _check_renames(settings, key, {*stats.fields, *optional.values()}, present)
        not_logged = {name for name, column in settings.rename.items() if column is None}
        key_columns = [settings.rename.get(name) or name for name in key]
        raw = {name: _column(settings, Check(name, RAW), name) for name in stats.fields if name not in not_logged}

        # A field or a key may itself be called "score" or "price__bucket".
        taken = {*raw.values(), *key_columns}
        possible: ColumnsByView = {}
        for check, default in optional.items():
            column = _column(settings, check, default)
            if default not in not_logged and column not in taken:
                possible.setdefault(check.view, {})[check.field] = column
        views = _logged_views(possible, set(present), omits_nulls)
        _check_patterns(settings, views)

        score = views.pop(SCORE, {}).get(SCORE)
        stats_id = views.pop(STATS_ID, {}).get(STATS_ID)
        stand_ins = _stand_ins(stats, raw, views)
        if len(raw) + len(stand_ins) < len(stats.fields):
            score = None  # it cannot be computed without every field
        return cls(key_columns, raw, _checkable_views(views, raw), score, stats_id, stand_ins)

    @property
    def checks(self) -> list[Check]:
        """The checks that need only the log, and not the offline table."""
        checks = [Check(name, view) for view, columns in self.views.items() for name in columns]
        if self.score:
            checks.append(Check(SCORE, SCORE))
        if self.stats_id:
            checks.append(Check(STATS_ID, STATS_ID))
        return checks

    def further_views(self, stats: Statistics) -> dict[Check, str]:
        """Return the column of each logged view of a field that is neither numeric nor categorical."""
        columns = {}
        for view, by_field in self.views.items():
            columns.update({Check(name, view): column for name, column in by_field.items() if name in stats.further})
        return columns

    def numeric_columns(self, stats: Statistics) -> list[str]:
        columns = [column for name, column in self.raw.items() if stats.kind_of(name).reads_numbers]
        for by_field in self.views.values():
            columns.extend(column for name, column in by_field.items() if name not in stats.further)
        columns.extend(self.stand_ins.values())
        if self.score:
            columns.append(self.score)
        return columns

    def all_columns(self, stats: Statistics) -> list[str]:
        """List every column that the audit reads. A name may occur twice."""
        columns = [*self.key, *self.raw.values(), *self.numeric_columns(stats), *self.further_views(stats).values()]
        if self.stats_id:
            columns.append(self.stats_id)
        return columns


def _optional_columns(stats: Statistics) -> dict[Check, str]:
    """Return the default name of every column that a log may hold beside its key and its raw values."""
    views = {view for kind in stats.kinds for view in kind.views}
    columns = {Check(name, view): field.name for (name, view), field in view_fields(stats, views).items()}
    columns[Check(SCORE, SCORE)] = SCORE
    columns[Check(STATS_ID, STATS_ID)] = STATS_ID
    return columns


def _column(settings: AuditSettings, check: Check, default: str) -> str:
    """Return the log's name for a column: that in `rename`, or else that from `patterns`, or else the default."""
    if renamed := settings.rename.get(default):
        return renamed
    if pattern := settings.patterns.get(check.view):  # type: ignore[call-overload]
        return pattern.replace("{}", check.field)
    return default


def _check_renames(
    settings: AuditSettings, key: Sequence[str], audited: Collection[str], present: Sequence[str]
) -> None:
    for name, column in settings.rename.items():
        if name not in key and name not in audited:
            raise InputError(f"`audit.rename` has {name!r}, which is nothing that is audited.")
        if column is None and name in key:
            raise InputError(f"`audit.rename` says that {name!r} is not logged, but rows are matched by that key.")
        if column is not None and column not in present:
            raise InputError(f"`audit.rename` maps {name!r} to {column!r}, but the log has no column {column!r}.")


def _check_patterns(settings: AuditSettings, views: ColumnsByView) -> None:
    for view in settings.patterns:
        if view != RAW and view not in views:
            raise InputError(f"`audit.patterns.{view}` matches no column of the log. Correct it or remove it.")


def _logged_views(possible: ColumnsByView, present: Collection[str], omits_nulls: bool) -> ColumnsByView:
    views = {}
    for view, columns in possible.items():
        logged = {name: column for name, column in columns.items() if column in present}
        if omits_nulls and len(logged) > len(columns) / 2:
            views[view] = columns
        elif logged:
            views[view] = logged
    return views


def _stand_ins(stats: Statistics, raw: Mapping[str, str], views: ColumnsByView) -> dict[str, str]:
    """Find the inputs and ids from which a raw value that is not logged can be recovered.

    A hash cannot be undone, and neither can the transform of a further kind of field.
    """
    model_inputs: dict[str, str] = {}
    for kind in stats.kinds:
        model_inputs.update(views.get(kind.block_view, {}))
    hashed = {name for name, vocabulary in stats.categorical.items() if vocabulary.buckets}
    excluded = {*raw, *hashed, *stats.further}
    return {name: column for name, column in model_inputs.items() if name not in excluded}


def _checkable_views(views: ColumnsByView, raw: Mapping[str, str]) -> ColumnsByView:
    """Leave out the fields whose raw values are not logged, since their views are checked against those."""
    checkable = {}
    for view, columns in views.items():
        with_raw_values = {name: column for name, column in columns.items() if name in raw}
        if with_raw_values:
            checkable[view] = with_raw_values
    return checkable
