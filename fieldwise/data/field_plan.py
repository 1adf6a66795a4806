"""From the names and patterns of a config to the columns they mean."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import has_magic

import pyarrow as pa

from fieldwise.config.settings import StatisticsSettings
from fieldwise.data.columns import read_numbers, require_columns, to_text
from fieldwise.errors import InputError, did_you_mean
from fieldwise.stats.transform import MissingRule

MAX_FIELDS = 10_000


@dataclass(frozen=True)
class FieldPlan:
    """The fields to fit, in the order that the model sees them."""

    numeric: Mapping[str, MissingRule]
    categorical: Mapping[str, int | None]  # the number of hash buckets, if hashed
    min_count: int
    max_size: int
    markers: tuple[str, ...] = ()  # categories that mean missing

    @property
    def names(self) -> list[str]:
        return [*self.numeric, *self.categorical]


def is_row_number(name: str) -> bool:
    """Whether pandas would have given this name to a saved index, which leaks the label of sorted rows."""
    return bool(re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", str(name)))


def matching(pattern: str, names: Collection[str], key: str) -> list[str]:
    """The names that a config entry means. A real name is taken literally even if it looks like a pattern."""
    if pattern in names:
        return [pattern]
    if found := [name for name in names if fnmatchcase(str(name), pattern)]:
        return found
    raise InputError(f"`{key}` has {pattern!r}, which matches no column. {did_you_mean(pattern, map(str, names))}")


def per_field[T](settings: Mapping[str, T], names: Collection[str], key: str) -> dict[str, T]:
    """Settings by name or pattern, as settings by name. The most specific entry wins."""
    return {name: settings[pattern] for pattern, own in matching_in_order(settings, names, key) for name in own}


def matching_in_order(patterns: Collection[str], names: Collection[str], key: str) -> list[tuple[str, list[str]]]:
    """Each pattern with its names, the most specific last."""
    return [(own, matching(own, names, key)) for own in sorted(patterns, key=lambda own: _specificity(own, names))]


def _specificity(pattern: str, names: Collection[str]) -> float:
    return float("inf") if pattern in names or not has_magic(pattern) else len(pattern.replace("*", ""))


def plan_fields(
    columns: Sequence[str],
    numeric: Sequence[str],
    categorical: Sequence[str],
    settings: StatisticsSettings,
    barred: Mapping[str, str | None],
    skipped: Collection[str] = (),
    markers: Sequence[str] = (),
) -> FieldPlan:
    """Patterns pass over `skipped` and `barred` columns, and the latter (by role) cannot be fields at all.

    A file's `markers` become part of the statistics, so that a service which passes them on gets the same result.
    """
    for key, entries in (("numeric", numeric), ("categorical", categorical)):
        if isinstance(entries, str):
            raise InputError(f"`{key}` must be a list of names, such as [{entries!r}].")
    known = dict.fromkeys(columns)
    role_of = {name: role for role, name in barred.items()}
    claims: dict[str, dict[str, float]] = {"numeric": {}, "categorical": {}}
    for key, entries in (("numeric", numeric), ("categorical", categorical)):
        for entry in entries:
            if entry in role_of:
                raise InputError(f"`{key}` lists {entry!r}, which is the {role_of[entry]}. Take it out of `{key}`.")
            for name in matching(entry, known, key):
                if name == entry or (name not in role_of and name not in skipped and not is_row_number(name)):
                    claims[key][name] = max(_specificity(entry, known), claims[key].get(name, -1))

    as_numeric, as_categorical = claims["numeric"], claims["categorical"]
    for name in [name for name in as_numeric if name in as_categorical]:
        if as_numeric[name] == as_categorical[name]:
            raise InputError(f"Column {name!r} is both `numeric` and `categorical`. List it under one of them.")
        del (as_categorical if as_numeric[name] > as_categorical[name] else as_numeric)[name]
    if not 0 < (total := len(as_numeric) + len(as_categorical)) <= MAX_FIELDS:
        raise InputError(f"`numeric` and `categorical` give {total:,} fields, but 1 to {MAX_FIELDS:,} are needed.")
    require_columns(as_numeric | as_categorical, columns, "the data")

    tokens = to_text(pa.array(markers, pa.string()), "source.options.missing")
    numbers = {number for number in read_numbers(tokens)[0].to_pylist() if number is not None and math.isfinite(number)}
    sentinels = {name: set(numbers) for name in as_numeric}
    for pattern, values in settings.sentinels.items():
        for name in matching(pattern, as_numeric, "statistics.sentinels"):
            sentinels[name].update(values)
    buckets = per_field(settings.hash, as_categorical, "statistics.hash")
    return FieldPlan(
        numeric={name: MissingRule(tuple(sorted(sentinels[name])), settings.fill_missing) for name in as_numeric},
        categorical={name: buckets.get(name) for name in as_categorical},
        min_count=settings.min_count,
        max_size=settings.max_size,
        markers=tuple(sorted(set(tokens.to_pylist()) - {""})),
    )
