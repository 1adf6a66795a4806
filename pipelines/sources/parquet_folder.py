"""Plain Parquet files as one table: its columns and their types, from the footers and the folder names."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import InputError
from pipelines.sources.legacy_calendar import LegacyCalendar
from pipelines.sources.parquet_reader import READING_THREADS, ParquetFile, open_parquet
from pipelines.sources.parquet_types import common_type, read_type
from pipelines.sources.partitions import Partitions

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_ALWAYS_NULL = pa.int32()  # Spark's type for a column that has none


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: pa.DataType  # times of the INT96 type are in seconds, which Parquet has no other way to store
    spark_metadata: Mapping[str, Any]
    in_legacy_calendar: bool


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a file, by their names in lower case. Files that have the same share one object."""

    columns: Mapping[str, StoredColumn]


@dataclass(frozen=True)
class Footer:
    location: str
    rows: int
    layout: Layout


@dataclass(frozen=True)
class Conflict:
    """Why a column cannot be read. That matters only to those who ask for it."""

    message: str


@dataclass(frozen=True)
class ParquetFolder:
    footers: Sequence[Footer]
    partitions: Partitions

    @classmethod
    def read(cls, locations: Sequence[str], partitions: Partitions) -> "ParquetFolder":
        layouts: dict[object, Layout] = {}
        with ThreadPoolExecutor(READING_THREADS) as pool:
            footers = list(pool.map(partial(_read_footer, layouts), locations))
        return cls(footers, partitions)

    def files(self, zone: str = "UTC") -> list[ParquetFile]:
        values = {name: column.to_pylist() for name, column in self.partitions.typed(zone).items()}
        return [
            ParquetFile(footer.location, footer.rows, {name: column[index] for name, column in values.items()})
            for index, footer in enumerate(self.footers)
        ]

    @cached_property
    def stored(self) -> dict[str, list[StoredColumn]]:
        """Each column's forms in the files, under its first spelling. A folder of that name takes its place."""
        forms = defaultdict(list)
        for layout in dict.fromkeys(footer.layout for footer in self.footers):
            for key, column in layout.columns.items():
                forms[key].append(column)
        from_folders = {name.lower(): name for name in self.partitions.names}
        names = {key: found[0].name for key, found in forms.items()} | from_folders
        return {name: [] if key in from_folders else forms[key] for key, name in names.items()}

    @property
    def columns(self) -> list[str]:
        return list(self.stored)

    @cached_property
    def types(self) -> dict[str, pa.DataType | Conflict]:
        kinds = {name: {read_type(form.type) for form in forms} - {pa.null()} for name, forms in self.stored.items()}
        kinds |= {name: {values.type} for name, values in self.partitions.typed().items()}
        merged = self._merge([name for name, found in kinds.items() if len(found) > 1])
        return {name: merged.get(name, next(iter(found), _ALWAYS_NULL)) for name, found in kinds.items()}

    def schema(self, names: Iterable[str]) -> pa.Schema:
        types = {name: self.types[name] for name in names}
        for kind in types.values():
            if isinstance(kind, Conflict):
                raise InputError(kind.message)
        return pa.schema(types)

    @property
    def misread_by_spark(self) -> bool:
        """Whether a reader that takes Spark's word for the types would get some value wrong."""
        forms = (form for forms in self.stored.values() for form in forms)
        has_odd_column = any(form.in_legacy_calendar or pa.types.is_duration(form.type) for form in forms)
        return has_odd_column or self.partitions.misread_by_spark

    def _merge(self, names: Collection[str]) -> dict[str, pa.DataType | Conflict]:
        """A file in which a column is all null has no say in its type: pandas stores that as floats, even for text."""
        if not names:
            return {}
        with ThreadPoolExecutor(READING_THREADS) as pool:
            keys = {name.lower() for name in names}
            empty_keys = list(pool.map(partial(_empty_columns, keys), self.footers))
        merged = {}
        for name in names:
            examples: dict[pa.DataType, str] = {}
            for footer, empty in zip(self.footers, empty_keys, strict=True):
                if (column := footer.layout.columns.get(name.lower())) and name.lower() not in empty:
                    examples.setdefault(read_type(column.type), footer.location)
            examples.pop(pa.null(), None)
            kind = common_type(examples) if examples else _ALWAYS_NULL
            merged[name] = _conflict(name, examples) if kind is None else kind
        return merged


def _conflict(name: str, examples: Mapping[pa.DataType, str]) -> Conflict:
    found = ", but ".join(f"{kind} in {location}" for kind, location in examples.items())
    return Conflict(f"Column {name!r} holds {found}. Give each column one type in all files.")


def _read_footer(layouts: dict[object, Layout], location: str) -> Footer:
    with open_parquet(location, int96_unit="s") as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata.metadata or {}
        key = (
            schema.remove_metadata().serialize().to_pybytes(),
            metadata.get(_SPARK_SCHEMA),
            LegacyCalendar.of(metadata),
        )
        if key not in layouts:
            layouts.setdefault(key, _layout(parquet, location))
        return Footer(location, parquet.metadata.num_rows, layouts[key])


def _layout(parquet: pq.ParquetFile, location: str) -> Layout:
    schema, metadata = parquet.schema_arrow, parquet.metadata.metadata or {}
    if repeated := [name for name, count in Counter(map(str.lower, schema.names)).items() if count > 1]:
        raise InputError(f"{location} has several columns named {repeated[0]!r}, in any case. Rename all but one.")
    is_legacy = LegacyCalendar.of(metadata) is not None
    spark_fields = _spark_fields(metadata)
    # Arrow takes an enum for bytes, and an interval of Spark's for an integer.
    enums = (
        {leaf.path for leaf in parquet.schema if leaf.converted_type == "ENUM"} if pa.binary() in schema.types else ()
    )
    columns = {}
    for field in schema:
        spark_field = spark_fields.get(field.name, {})
        kind = pa.string() if field.name in enums else field.type
        if kind == pa.int64() and str(spark_field.get("type")).startswith("interval"):
            kind = pa.duration("us")
        has_dates = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
        column = StoredColumn(field.name, kind, spark_field.get("metadata", {}), is_legacy and has_dates)
        columns[field.name.lower()] = column
    return Layout(columns)


def _spark_fields(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    try:
        return {field["name"]: field for field in json.loads(metadata[_SPARK_SCHEMA])["fields"]}
    except (KeyError, ValueError):  # Spark did not write it, or did so before its schema was JSON
        return {}


def _empty_columns(keys: Collection[str], footer: Footer) -> set[str]:
    """Those of `keys` that have no value in this file, by its own counts of nulls."""
    if not footer.rows:
        return set(keys)
    with open_parquet(footer.location) as parquet:
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        leaves = {leaf.path.lower(): index for index, leaf in enumerate(parquet.schema)}
        return {key for key in keys if key in leaves and all(_is_all_null(group, leaves[key]) for group in groups)}


def _is_all_null(group: pq.RowGroupMetaData, leaf: int) -> bool:
    statistics = group.column(leaf).statistics
    return not group.num_rows or (statistics is not None and statistics.null_count == group.num_rows)
