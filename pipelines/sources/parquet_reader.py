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
from pipelines.spark.errors import first_line
from pipelines.spark.scan import Batches, block_rows

PartitionValues = Mapping[str, Any]  # the value of each partition column in one file


@dataclass(frozen=True)
class Wanted:
    """A test on a few columns that tells which rows a scan wants.

    If no row of a row group passes, its other columns are not read. The rows of any other group are all returned.
    """

    columns: Sequence[str]
    test: Callable[[pa.RecordBatch], NDArray[np.bool_]]


@contextmanager
def open_parquet(location: str, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    """Open a file. Any error of Arrow's within the block becomes one that names the file."""
    filesystem, path = storage.filesystem(location)
    is_remote = "://" in location
    try:
        with (
            storage.accessing(location),
            pq.ParquetFile(
                path,
                filesystem=filesystem,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
                pre_buffer=is_remote,
            ) as parquet,
        ):
            yield parquet
    except MemoryError:  # Arrow's own is also an ArrowException, but says nothing about the file
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet file {location}: {first_line(error)}") from None


def count_rows(location: str) -> int:
    """Return the number of rows that a file's footer states."""
    with open_parquet(location) as parquet:
        return int(parquet.metadata.num_rows)


@dataclass(frozen=True)
class ParquetFile:
    """One file, read as a part of its table."""

    location: str
    rows: int
    partition_values: PartitionValues

    def read(self, schema: pa.Schema, rows: range | None = None, wanted: Wanted | None = None) -> Batches:
        """Read the columns of `schema`, in its types.

        Given `rows`, read only the row groups whose middle row lies in that range. Tasks with adjacent ranges then read
        each group exactly once.
        """
        if rows is None:
            rows = range(self.rows)
        with open_parquet(self.location) as parquet:
            if parquet.metadata.num_rows != self.rows:
                raise FieldwiseError(f"{self.location} changed while it was being read. Run the job again.")
            reader = _RowGroupReader(parquet, self.partition_values)
            for group in _row_groups_in(parquet, rows):
                if wanted is None or reader.has_wanted_row(group, schema, wanted):
                    yield from reader.read(group, schema)


def _row_groups_in(parquet: pq.ParquetFile, rows: range) -> Iterator[int]:
    group_start = 0
    for index in range(parquet.num_row_groups):
        group_rows = parquet.metadata.row_group(index).num_rows
        middle_row = group_start + group_rows // 2
        if group_rows > 0 and middle_row in rows:
            yield index
        group_start += group_rows


class _RowGroupReader:
    """Reads the row groups of an open file, with the table's names and types."""

    def __init__(self, parquet: pq.ParquetFile, partition_values: PartitionValues) -> None:
        self._parquet = parquet
        self._partition_values = partition_values
        self._stored_name_by_key = {name.lower(): name for name in parquet.schema_arrow.names}
        self._legacy_calendar = LegacyCalendar.of(parquet.metadata.metadata)
        self._int96_names: set[str] = set()
        if self._legacy_calendar:
            self._int96_names = {leaf.path for leaf in parquet.schema if leaf.physical_type == "INT96"}

    def has_wanted_row(self, group: int, schema: pa.Schema, wanted: Wanted) -> bool:
        tested_schema = pa.schema([schema.field(name) for name in dict.fromkeys(wanted.columns)])
        return any(wanted.test(batch).any() for batch in self.read(group, tested_schema))

    def read(self, group: int, schema: pa.Schema) -> Batches:
        stored_names = [self._stored_name(name) for name in schema.names]
        batches = self._parquet.iter_batches(
            batch_size=block_rows(len(schema)),
            row_groups=[group],
            columns=[name for name in stored_names if name is not None],
            use_threads=False,
        )
        for batch in batches:
            stored_columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = []
            for field, stored_name in zip(schema, stored_names, strict=True):
                if stored_name is None:
                    columns.append(self._constant_column(field, len(batch)))
                else:
                    columns.append(self._converted(stored_columns[stored_name], stored_name, field.type))
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _stored_name(self, name: str) -> str | None:
        """Return a column's name in this file, or None if its values are not there. As in Spark, case is ignored."""
        if name in self._partition_values:
            return None
        return self._stored_name_by_key.get(name.lower())

    def _constant_column(self, field: pa.Field, rows: int) -> pa.Array:
        """Repeat a partition's value, or null for a column that only other files have."""
        value = self._partition_values.get(field.name)
        if value is None:
            return pa.nulls(rows, field.type)
        return pa.repeat(pa.scalar(value, field.type), rows)

    def _converted(self, column: pa.Array, stored_name: str, data_type: pa.DataType) -> pa.Array:
        if self._legacy_calendar:
            column = self._legacy_calendar.rebase(column, is_int96=stored_name in self._int96_names)
        return convert(column, data_type)
