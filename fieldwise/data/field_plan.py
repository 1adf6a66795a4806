"""Decide which columns become fields, and of which kind, from the names and patterns of a config."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import pyarrow as pa

from fieldwise.config.settings import StatisticsSettings
from fieldwise.data.categories import to_text
from fieldwise.data.columns import require_columns
from fieldwise.data.kinds.base import FieldKind, PlannedField, PlanOptions
from fieldwise.data.kinds.registry import CATEGORICAL, KINDS, NUMERIC
from fieldwise.data.name_patterns import is_row_number, matching, specificity
from fieldwise.errors import InputError

MAX_FIELDS = 10_000

# The columns that one kind's entries match, each with the specificity of the best entry that matches it.
_Claims = dict[str, float]


@dataclass(frozen=True)
class FieldPlan:
    """The fields to fit, in the order in which the model sees them."""

    fields: tuple[PlannedField, ...]
    min_count: int  # of a token that is kept
    max_size: int  # of a vocabulary

    @classmethod
    def of(
        cls,
        columns: Sequence[str],
        entries: Mapping[str, Collection[str]],
        settings: StatisticsSettings,
        barred: Mapping[str, str | None],
        skipped: Collection[str] = (),
        markers: Sequence[str] = (),
    ) -> Self:
        """Plan the fields of a table. `entries` has the config's names and patterns, by the name of their kind.

        `barred` has the columns that cannot be fields, by their role, such as "label". A `skipped` column becomes a
        field only if it is named in full. A file's `markers` for missing values become part of the statistics, so
        that a service which passes them on gets the same result as training.
        """
        for key, patterns in entries.items():
            if isinstance(patterns, str):
                raise InputError(f"`{key}` must be a list of names, such as [{patterns!r}].")
        claims = {
            kind.name: _claim_columns(kind.name, entries.get(kind.name, ()), columns, barred, skipped) for kind in KINDS
        }
        _resolve_conflicts(claims)
        _check_fields(claims, columns)

        marker_tokens = to_text(pa.array(markers, pa.string()), "source.options.missing").to_pylist()
        distinct_markers = sorted(set(marker_tokens) - {""})
        fields: list[PlannedField] = []
        for kind in KINDS:
            options = PlanOptions(entries.get(kind.name, ()), settings, distinct_markers)
            fields += kind.plan(list(claims[kind.name]), options)
        return cls(tuple(fields), settings.min_count, settings.max_size)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def of_kind(self, kind: FieldKind[Any]) -> dict[str, PlannedField]:
        return {field.name: field for field in self.fields if isinstance(field, kind.planned_type)}

    @property
    def numeric(self) -> list[str]:
        return list(self.of_kind(NUMERIC))

    @property
    def categorical(self) -> list[str]:
        return list(self.of_kind(CATEGORICAL))

    @property
    def read_as_numbers(self) -> list[str]:
        """The fields whose columns a CSV reader should parse as numbers."""
        return [name for kind in KINDS if kind.reads_numbers for name in self.of_kind(kind)]

    def tally_key(self) -> list[Any]:
        """Return the settings that the fields' tallies depend on, as parts of a stage's key."""
        parts = []
        for kind in KINDS:
            parts += kind.tally_key(list(self.of_kind(kind).values()))
        return parts


def _claim_columns(
    key: str,
    patterns: Collection[str],
    columns: Sequence[str],
    barred: Mapping[str, str | None],
    skipped: Collection[str],
) -> _Claims:
    known = dict.fromkeys(columns)
    role_of = {name: role for role, name in barred.items()}
    claims: _Claims = {}
    for pattern in patterns:
        if pattern in role_of:
            raise InputError(f"`{key}` lists {pattern!r}, which is the {role_of[pattern]}. Take it out of `{key}`.")
        for name in matching(pattern, known, key):
            needs_full_name = name in role_of or name in skipped or is_row_number(name)
            if name == pattern or not needs_full_name:
                claims[name] = max(specificity(pattern, known), claims.get(name, 0))
    return claims


def _resolve_conflicts(claims: Mapping[str, _Claims]) -> None:
    """Leave a column that several kinds claim to the kind with the most specific entry."""
    for (first_key, first), (second_key, second) in combinations(claims.items(), 2):
        contested = [name for name in first if name in second]
        for name in contested:
            if first[name] == second[name] == max(claim.get(name, 0) for claim in claims.values()):
                raise InputError(
                    f"Column {name!r} is both `{first_key}` and `{second_key}`. List it under one of them."
                )
            if first[name] > second[name]:
                del second[name]
            else:
                del first[name]


def _check_fields(claims: Mapping[str, _Claims], columns: Sequence[str]) -> None:
    names = [name for claimed in claims.values() for name in claimed]
    if not 0 < len(names) <= MAX_FIELDS:
        keys = " and ".join(f"`{key}`" for key in claims)
        raise InputError(f"{keys} give {len(names):,} fields, but 1 to {MAX_FIELDS:,} are needed.")
    require_columns(dict.fromkeys(names), columns, "the data")
