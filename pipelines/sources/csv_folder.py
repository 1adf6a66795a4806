"""CSV files as one table, which has every column that a header or a folder name gives."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from fieldwise.config.settings import CsvOptions
from fieldwise.data.numbers import to_numbers
from fieldwise.errors import InputError, listing
from pipelines.sources.csv_reader import CsvFile
from pipelines.sources.file_listing import READING_THREADS
from pipelines.sources.partitions import Partitions

Header = tuple[str, ...]


@dataclass(frozen=True)
class CsvPart:
    """One file, read as a part of its table."""

    location: str
    options: CsvOptions
    header_names: Mapping[str, str]  # from a column's name in the table to that in this file, whose case may differ
    partition_values: Mapping[str, str | None]

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Read the columns of `schema`, which are text or float64. A column that only other files have is null."""
        stored_fields = [
            field.with_name(self.header_names[field.name]) for field in schema if field.name in self.header_names
        ]
        for batch in CsvFile(self.location, self.options).read(pa.schema(stored_fields)):
            stored_columns = iter(batch.columns)  # by position, since `schema` may name a column twice
            columns = []
            for field in schema:
                if field.name in self.header_names:
                    columns.append(next(stored_columns))
                else:
                    columns.append(self._constant_column(field, len(batch)))
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _constant_column(self, field: pa.Field, rows: int) -> pa.Array:
        """Repeat the value that a folder's name gives, or null if there is none."""
        text = self.partition_values.get(field.name)
        if text in self.options.missing:
            text = None
        value = pa.array([text], pa.string())
        if field.type != pa.string():
            value = pa.array(to_numbers(value, field.name), field.type, from_pandas=True)
        return pa.repeat(value[0], rows)


@dataclass(frozen=True)
class CsvFolder:
    """The columns of a set of CSV files, and a reader for each file."""

    columns: list[str]
    parts: Sequence[CsvPart]
    # Whether the first header alone gives too few columns, or some file starts with backslashes that Arrow misreads.
    misread_by_arrow: bool

    @classmethod
    def read(cls, locations: Sequence[str], options: CsvOptions, partitions: Partitions) -> "CsvFolder":
        """Read the start of each file."""
        with ThreadPoolExecutor(READING_THREADS) as pool:
            starts = list(pool.map(partial(_read_start, options), locations))
        first_header = starts[0].header
        columns = list(first_header)
        names_by_header: dict[Header, dict[str, str]] = {}
        parts = []
        for index, (location, start) in enumerate(zip(locations, starts, strict=True)):
            if start.header not in names_by_header:
                names_by_header[start.header] = _add_columns(columns, start.header)
            header_names = names_by_header[start.header]
            if header_names.keys().isdisjoint(first_header):
                raise InputError(
                    f"{location} has none of the columns of {locations[0]}: it starts with {listing(start.header)}. "
                    "Give it a header, or leave it out with a pattern."
                )
            partition_values = {name: values[index] for name, values in partitions.text.items()}
            parts.append(CsvPart(location, options, header_names, partition_values))
        columns += [name for name in partitions.names if name not in columns]
        is_misread = tuple(columns) != first_header or any(start.has_escapes for start in starts)
        return cls(columns, parts, is_misread)


class _FileStart(NamedTuple):
    header: Header
    has_escapes: bool


def _read_start(options: CsvOptions, location: str) -> _FileStart:
    file = CsvFile(location, options)
    return _FileStart(tuple(file.columns), file.starts_with_escapes)


def _add_columns(columns: list[str], header: Header) -> dict[str, str]:
    """Append a header's new names to the table's `columns`, and map the table's names to the header's.

    A name that differs only in case from a column which this header lacks is taken for that column.
    """
    in_table = set(columns)
    in_header = set(header)
    lacking_by_lower_case = {name.lower(): name for name in columns if name not in in_header}
    header_names = {}
    for name in dict.fromkeys(header):
        if name in in_table:
            table_name = name
        elif name.lower() in lacking_by_lower_case:
            table_name = lacking_by_lower_case.pop(name.lower())
        else:
            table_name = name
            columns.append(name)
        header_names[table_name] = name
    return header_names
