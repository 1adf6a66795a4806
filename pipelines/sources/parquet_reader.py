"""One Parquet file as Arrow batches. `init` and the tasks both read through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import storage
from pipelines.sources.legacy_calendar import LegacyCalendar
from pipelines.sources.parquet_types import convert
from pipelines.spark.scan import Batches, block_rows
from pipelines.spark.session import first_line

READING_THREADS = 32  # for footers and headers, where the time goes into waiting


@dataclass(frozen=True)
class Wanted:
    """A test on a few columns. The other columns of a row group in which no row passes need not be read."""

    columns: Sequence[str]
    test: Callable[[pa.RecordBatch], NDArray[np.bool_]]


@contextmanager
def open_parquet(location: str, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    """Any error within the block names the file."""
    fs, path = storage.filesystem(location)
    try:
        with (
            storage.accessing(location),
            pq.ParquetFile(
                path,
                filesystem=fs,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
                pre_buffer="://" in location,
            ) as parquet,
        ):
            yield parquet
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet file {location}: {first_line(error)}") from None


def count_rows(location: str) -> int:
    with open_parquet(location) as parquet:
        return int(parquet.metadata.num_rows)


@dataclass(frozen=True)
class ParquetFile:
    location: str
    rows: int
    partition_values: Mapping[str, Any]

    def read(self, schema: pa.Schema, rows: range | None = None, wanted: Wanted | None = None) -> Batches:
        """Given `rows`, only the row groups whose middle row lies there, so that each is read by exactly one task."""
        with open_parquet(self.location) as parquet:
            if parquet.metadata.num_rows != self.rows:
                raise FieldwiseError(f"{self.location} changed while it was being read. Run the job again.")
            reader = _GroupReader(parquet, self.partition_values)
            tested = pa.schema(map(schema.field, dict.fromkeys(wanted.columns) if wanted else ()))
            for group in _row_groups(parquet, range(self.rows) if rows is None else rows):
                if not wanted or any(wanted.test(batch).any() for batch in reader.read(group, tested)):
                    yield from reader.read(group, schema)


def _row_groups(parquet: pq.ParquetFile, rows: range) -> Iterator[int]:
    start = 0
    for index in range(parquet.num_row_groups):
        size = parquet.metadata.row_group(index).num_rows
        if size and start + size // 2 in rows:
            yield index
        start += size


class _GroupReader:
    def __init__(self, parquet: pq.ParquetFile, partition_values: Mapping[str, Any]) -> None:
        self._parquet, self._partition_values = parquet, partition_values
        # As in Spark, names match in any case.
        self._stored_names = {name.lower(): name for name in parquet.schema_arrow.names}
        self._calendar = LegacyCalendar.of(parquet.metadata.metadata)
        leaves = parquet.schema if self._calendar else ()
        self._int96_names = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}

    def read(self, group: int, schema: pa.Schema) -> Batches:
        names = [
            None if name in self._partition_values else self._stored_names.get(name.lower()) for name in schema.names
        ]
        stored = [name for name in names if name is not None]
        for batch in self._parquet.iter_batches(block_rows(len(schema)), [group], stored, use_threads=False):
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = [
                self._constant(field, len(batch)) if name is None else self._values(found[name], name, field.type)
                for name, field in zip(names, schema, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _constant(self, field: pa.Field, rows: int) -> pa.Array:
        """A folder's value, or null for a column that only other files have."""
        value = self._partition_values.get(field.name)
        return pa.nulls(rows, field.type) if value is None else pa.repeat(pa.scalar(value, field.type), rows)

    def _values(self, column: pa.Array, name: str, kind: pa.DataType) -> pa.Array:
        if self._calendar:
            column = self._calendar.rebase(column, name in self._int96_names)
        return convert(column, kind)
