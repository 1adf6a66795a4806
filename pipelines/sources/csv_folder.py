"""CSV files as one table: every column that a header or a folder name gives."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from fieldwise.config.settings import CsvOptions
from fieldwise.data.columns import to_numbers
from fieldwise.errors import InputError, listing
from pipelines.sources.csv_reader import CsvFile
from pipelines.sources.parquet_reader import READING_THREADS
from pipelines.sources.partitions import Partitions


@dataclass(frozen=True)
class CsvPart:
    """A file as a part of its table."""

    location: str
    options: CsvOptions
    header_names: Mapping[str, str]  # by the table's names, which may be in another case
    partition_values: Mapping[str, str | None]

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The columns of `schema`, which are text or float64. One that only other files have is null."""
        in_file = [
            field.with_name(self.header_names[field.name]) for field in schema if field.name in self.header_names
        ]
        for batch in CsvFile(self.location, self.options).read(pa.schema(in_file)):
            stored = iter(batch.columns)
            columns = [
                next(stored) if field.name in self.header_names else self._constant(field, len(batch))
                for field in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _constant(self, field: pa.Field, rows: int) -> pa.Array:
        text = self.partition_values.get(field.name)
        value = pa.array([None if text in self.options.missing else text], pa.string())
        if field.type != pa.string():
            value = pa.array(to_numbers(value, field.name), field.type, from_pandas=True)
        return pa.repeat(value[0], rows)


@dataclass(frozen=True)
class CsvFolder:
    columns: list[str]
    parts: Sequence[CsvPart]
    # Whether the first header alone gives too few columns, or some file starts with backslashes that Arrow misreads.
    misread_by_arrow: bool

    @classmethod
    def read(cls, locations: Sequence[str], options: CsvOptions, partitions: Partitions) -> "CsvFolder":
        with ThreadPoolExecutor(READING_THREADS) as pool:
            headers, has_escapes = zip(*pool.map(partial(_read_start, options), locations), strict=True)
        columns = list(headers[0])
        header_names = {}
        for location, header in zip(locations, headers, strict=True):
            if header not in header_names:
                header_names[header] = _add_columns(columns, header)
            if header_names[header].keys().isdisjoint(headers[0]):
                raise InputError(
                    f"{location} has none of the columns of {locations[0]}: it starts with {listing(header)}. "
                    "Give it a header, or leave it out with a pattern."
                )
        columns += [name for name in partitions.names if name not in columns]
        parts = [
            CsvPart(
                location, options, header_names[header], {name: text[index] for name, text in partitions.text.items()}
            )
            for index, (location, header) in enumerate(zip(locations, headers, strict=True))
        ]
        is_misread = tuple(columns) != headers[0] or any(has_escapes)
        return cls(columns, parts, is_misread)


def _read_start(options: CsvOptions, location: str) -> tuple[tuple[str, ...], bool]:
    file = CsvFile(location, options)
    return tuple(file.columns), file.starts_with_escapes


def _add_columns(columns: list[str], header: Sequence[str]) -> dict[str, str]:
    """Extends `columns`, and returns the header's name for each of them that it has."""
    known, in_header = set(columns), set(header)
    lacking = {name.lower(): name for name in columns if name not in in_header}
    names = {}
    for name in dict.fromkeys(header):
        if name not in known and name.lower() in lacking:
            names[lacking.pop(name.lower())] = name
            continue
        names[name] = name
        if name not in known:
            columns.append(name)
    return names
