"""Statistics of the train rows: fitted once, stored, and shared by training and serving."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.config.settings import StatisticsSettings, validated
from fieldwise.data.blocks import IDS, INPUTS
from fieldwise.data.columns import Column, Rows, column_names, take_columns
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.kinds.base import FieldKind, FittedField, Tally
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.registry import CATEGORICAL, KINDS, NUMERIC
from fieldwise.data.tasks import BinaryTask
from fieldwise.errors import InputError
from fieldwise.stats.files import DOCUMENT, SUMMARIES, Header, read_files, write_files
from fieldwise.stats.origin import Origin
from fieldwise.stats.transform import BlockTransform, Transform
from fieldwise.store import storage
from fieldwise.store.records import Record


@dataclass(frozen=True)
class Statistics:
    """The fitted fields of a model, and the transform that they define."""

    rows: int
    positives: int | None  # None if the fit saw no label
    fitted: Mapping[str, FittedField]  # in the model's order: kind by kind, as the registry lists them
    origin: Origin

    # Fitting

    @classmethod
    def fit(
        cls,
        rows: Rows,
        numeric: Sequence[str] = (),
        categorical: Sequence[str] = (),
        label: str | None = None,
        **settings: Any,
    ) -> Self:
        """Fit in memory on all of `rows`.

        `settings` are the keys of a config's `statistics` section. Any further kind of field is a keyword too.
        """
        arguments = {NUMERIC.name: numeric, CATEGORICAL.name: categorical, **settings}
        entries = {kind.name: _as_names(arguments.pop(kind.name, ())) for kind in KINDS}
        checked_settings = validated(StatisticsSettings, arguments)
        label = None if label is None else str(label)
        plan = FieldPlan.of(column_names(rows), entries, checked_settings, barred={"label": label})

        if label:
            columns = take_columns(rows, [*plan.names, label])
            positive_rows = np.flatnonzero(BinaryTask(label).read(columns))
            positives = len(positive_rows)
        else:
            columns = take_columns(rows, plan.names)
            positive_rows = None
            positives = None
        tallies = {field.name: field.tally(columns[field.name], None, positive_rows) for field in plan.fields}
        return cls.from_tallies(plan, _row_count(columns), positives, tallies, Origin())

    @classmethod
    def from_tallies(
        cls, plan: FieldPlan, rows: int, positives: int | None, tallies: Mapping[str, Tally], origin: Origin
    ) -> Self:
        """Finish a fit, given each field's tally of all the train rows. Spark or `fit` has done the counting."""
        if not rows:
            raise InputError("There are no train rows to fit statistics on. Check `split` and `source.where`.")
        fitted = {field.name: field.fit(tallies[field.name], rows) for field in plan.fields}
        statistics = cls(rows, positives, fitted, origin)
        for kind in statistics.kinds:
            kind.warn(statistics.of_kind(kind))
        return statistics

    # The fields

    @property
    def fields(self) -> list[str]:
        return list(self.fitted)

    @cached_property
    def kinds(self) -> list[FieldKind[Any]]:
        """The kinds of which there is a field."""
        return [kind for kind in KINDS if self.of_kind(kind)]

    def of_kind[F: FittedField](self, kind: FieldKind[F]) -> dict[str, F]:
        return {name: field for name, field in self.fitted.items() if isinstance(field, kind.fitted_type)}

    def kind_of(self, name: str) -> FieldKind[Any]:
        field = self.fitted[name]
        return next(kind for kind in KINDS if isinstance(field, kind.fitted_type))

    @cached_property
    def numeric(self) -> Mapping[str, NumericField]:
        return self.of_kind(NUMERIC)

    @cached_property
    def categorical(self) -> Mapping[str, Vocabulary]:
        return self.of_kind(CATEGORICAL)

    @cached_property
    def further(self) -> Mapping[str, FittedField]:
        """The fields that are neither numeric nor categorical, in the model's order."""
        usual = {*self.numeric, *self.categorical}
        return {name: field for name, field in self.fitted.items() if name not in usual}

    @property
    def width(self) -> int:
        """The number of numeric fields."""
        return len(self.numeric)

    def __getitem__(self, name: str) -> NumericField:
        """Return a numeric field."""
        return self.numeric[name]

    @property
    def read_as_numbers(self) -> list[str]:
        """The fields whose columns a CSV reader should parse as numbers."""
        return [name for kind in self.kinds if kind.reads_numbers for name in self.of_kind(kind)]

    def overview(self) -> dict[str, dict[str, Record]]:
        """Return what `fieldwise stats` prints of each field, by the name of its kind."""
        overview = {}
        for kind in KINDS:
            overview[kind.name] = {name: field.overview() for name, field in self.of_kind(kind).items()}
        return overview

    @cached_property
    def id(self) -> str:
        """A hash of the content. Equal statistics have equal ids, wherever they came from."""
        parts: list[Any] = [[self.rows, self.positives]]
        for kind in KINDS:
            parts += kind.id_parts(self.of_kind(kind))
        return storage.digest(*parts)

    # Derived statistics

    def select(self, numeric: Sequence[str]) -> Self:
        """Return these statistics with only the named numeric fields, and with all fields of other kinds."""
        selected = {name: self.numeric[name] for name in numeric}
        others = {name: field for name, field in self.fitted.items() if name not in self.numeric}
        return replace(self, fitted={**selected, **others})

    def with_fields(self, fields: Mapping[str, FittedField]) -> Self:
        """Return these statistics with some fields replaced by others of the same kind."""
        return replace(self, fitted={name: fields.get(name, field) for name, field in self.fitted.items()})

    def frozen_to(self, earlier: Self, max_size: int) -> Self:
        """Return the statistics for a warm start: these fields as `earlier` has them, with new categories appended."""
        fitted = {name: field.frozen_to(earlier.fitted.get(name), max_size) for name, field in self.fitted.items()}
        return replace(earlier, fitted=fitted, origin=self.origin.frozen_to(earlier.origin))

    def new_fields(self, earlier: Self) -> list[str]:
        """Return the fields that `earlier` lacks, or prepares in another way."""
        return [name for name, field in self.fitted.items() if not field.continues(earlier.fitted.get(name))]

    # The transform

    @cached_property
    def rules(self) -> Transform:
        parts = []
        for kind in KINDS:
            rules = [field.to_rule() for field in self.of_kind(kind).values()]
            parts.append(BlockTransform(kind.block, kind.dtype, rules))
        return Transform(tuple(parts), self.read_as_numbers)

    def blocks(self, rows: Rows) -> dict[str, NDArray[Any]]:
        """Return all that a model takes, by the name of the block. A kind without fields gives a block of width 0."""
        columns = take_columns(rows, self.fields)
        blocks = self.rules.blocks(columns, _row_count(columns))
        return {name: np.ascontiguousarray(block) for name, block in blocks.items()}

    def transform(self, rows: Rows) -> NDArray[np.float32]:
        """Return model inputs, (rows, numeric fields): each value minus its field's centre, and NaN where missing."""
        return np.ascontiguousarray(self._block(INPUTS, rows))

    def ids(self, rows: Rows) -> NDArray[np.int32]:
        """Return category ids, (rows, categorical fields)."""
        return np.ascontiguousarray(self._block(IDS, rows))

    def standardize(self, rows: Rows) -> NDArray[np.float32]:
        """Return z-scores, (rows, numeric fields), with NaN where missing."""
        inputs = self._block(INPUTS, rows)
        for column, field in zip(inputs.T, self.numeric.values(), strict=True):
            column[:] = field.standardize(column)
        return np.ascontiguousarray(inputs)

    def _block(self, name: str, rows: Rows) -> NDArray[Any]:
        """Transform one block. `rows` need not have the fields of the others."""
        part = self.rules.part(name)
        # If the block has no fields, any other field tells the number of rows.
        columns = take_columns(rows, part.fields or self.fields[:1])
        return part.apply(columns, _row_count(columns))

    # Storage

    def to_files(self) -> dict[str, bytes]:
        header = Header(stats_id=self.id, origin=self.origin, rows=self.rows, positives=self.positives)
        return write_files(header, self.fitted)

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], folder: str) -> Self:
        """`read` returns the content of a file, given its name. `folder` is for messages."""
        document = read(DOCUMENT)
        summaries = read(SUMMARIES)
        damaged = InputError(f"The statistics in {folder} do not match their id. Restore or rebuild them.")
        try:
            header, fitted = read_files(document, summaries, folder)
        except InputError:  # it is a ValueError too, but has a better message
            raise
        except (KeyError, ValueError, OSError):
            raise damaged from None
        statistics = cls(header.rows, header.positives, fitted, header.origin)
        if statistics.id != header.stats_id:
            raise damaged
        return statistics

    def save(self, folder: str | os.PathLike[str]) -> None:
        for name, content in self.to_files().items():
            storage.write_bytes(f"{storage.absolute(folder)}/{name}", content)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read what `save` or the `stats` job wrote, or the statistics of a bundle."""
        location = storage.absolute(folder)
        return cls.from_files(lambda name: storage.read_bytes(f"{location}/{name}"), location)


def _as_names(entries: Collection[Any]) -> Collection[str]:
    """Turn labels into text, since pandas may number columns. A bare name is left for `FieldPlan.of` to refuse."""
    if isinstance(entries, str | Mapping):
        return entries
    return [str(entry) for entry in entries]


def _row_count(columns: Mapping[str, Column]) -> int:
    return len(next(iter(columns.values())))
