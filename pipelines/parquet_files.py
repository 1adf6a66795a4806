"""Tasks that read Parquet files themselves. This is right only where the files are exactly the table."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fieldwise import storage
from fieldwise.errors import FieldwiseError, InputError
from pipelines.scan import Batches, Scan, arrow_schema, block_rows, scan_in_tasks
from pipelines.session import first_line, quoted

FEW_FILES = 32  # their footers are read sooner than a Spark job starts
MIN_TASK_CELLS = 1 << 22
MAX_TASK_CELLS = 1 << 29


@dataclass(frozen=True)
class ParquetFile:
    location: str
    rows: int
    partition_values: Mapping[str, Any]


@dataclass(frozen=True)
class Wanted:
    """A test on a few columns. The other columns of a row group in which no row passes need not be read."""

    columns: Sequence[str]
    test: Callable[[pa.RecordBatch], NDArray[np.bool_]]


@dataclass(frozen=True)
class ParquetFiles:
    rows: DataFrame
    partitions: Sequence[str]
    known_files: Mapping[str, Mapping[str, Any]] | None = None  # all that count, with their partition values
    wanted: Wanted | None = None

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    @cached_property
    def files(self) -> list[ParquetFile]:
        """Spark says which files count, with their rows and partition values; no column is read for that."""
        if self.known_files is not None:
            locations = sorted(self.known_files)
            with ThreadPoolExecutor(FEW_FILES) as pool:
                counted = zip(locations, pool.map(_count_rows, locations), strict=True)
            return [ParquetFile(location, rows, self.known_files[location]) for location, rows in counted]
        keys = [F.col(quoted(name)) for name in self.partitions]
        listed = self.rows.groupBy(self.rows.metadataColumn("_metadata")["file_path"], *keys).count().toArrow()
        paths, *values, rows = (column.to_pylist() for column in listed.columns)
        files = [
            ParquetFile(file_location(path), count, dict(zip(self.partitions, own, strict=True)))
            for path, count, *own in zip(paths, rows, *values, strict=True)
        ]
        return sorted(files, key=lambda file: file.location)

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        schema, spark = arrow_schema(self.rows, list(dict.fromkeys(columns))), self.rows.sparkSession
        total = sum(file.rows for file in self.files)
        cells, cores = total * len(schema), spark.sparkContext.defaultParallelism
        tasks = max(1, min(cells // MIN_TASK_CELLS, cores * math.ceil(cells / cores / MAX_TASK_CELLS)))
        share = max(math.ceil(total / tasks), 1)

        # Lay the files end to end, and give each task an equal range of rows.
        pieces: list[list[tuple[ParquetFile, range]]] = [[] for _ in range(tasks)]
        start = 0
        for file in self.files:
            for task in range(start // share, (start + file.rows - 1) // share + 1):
                pieces[task].append((file, range(task * share - start, (task + 1) * share - start)))
            start += file.rows
        return scan_in_tasks(spark, schema, [partial(_read_pieces, own, schema, self.wanted) for own in pieces])


def file_location(uri: str) -> str:
    location = unquote(uri)
    return "/" + location.removeprefix("file:").lstrip("/") if location.startswith("file:") else location


def _read_pieces(pieces: Sequence[tuple[ParquetFile, range]], schema: pa.Schema, wanted: Wanted | None) -> Batches:
    for file, rows in pieces:
        with _naming(file.location):
            yield from _read_piece(file, rows, schema, wanted)


def _count_rows(location: str) -> int:
    fs, path = storage.filesystem(location)
    with _naming(location):
        return int(pq.read_metadata(path, filesystem=fs).num_rows)


@contextmanager
def _naming(location: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, ConnectionError | TimeoutError | MemoryError):
            raise
        raise InputError(f"Cannot read the Parquet file {location}: {first_line(error)}") from None


def _read_piece(file: ParquetFile, rows: range, schema: pa.Schema, wanted: Wanted | None) -> Batches:
    """The row groups whose middle row lies in `rows`, so that each is read by exactly one task."""
    fs, path = storage.filesystem(file.location)
    with pq.ParquetFile(
        path,
        filesystem=fs,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        pre_buffer="://" in file.location,
    ) as parquet:
        if parquet.metadata.num_rows != file.rows:
            raise FieldwiseError(f"{file.location} changed while it was being read. Run the job again.")
        groups, start = [], 0
        for index in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(index).num_rows
            if size and start + size // 2 in rows:
                groups.append(index)
            start += size
        # As in Spark, names match in any case, and a column added after this file was written is null.
        stored = {name.lower(): name for name in parquet.schema_arrow.names}

        def read(group: int, fields: pa.Schema) -> Batches:
            names = [None if name in file.partition_values else stored.get(name.lower()) for name in fields.names]
            for batch in parquet.iter_batches(
                block_rows(len(fields)), [group], [name for name in names if name], use_threads=False
            ):
                found = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    _as_type(found[name], field.type)
                    if name
                    else pa.repeat(pa.scalar(file.partition_values.get(field.name), field.type), len(batch))
                    for name, field in zip(names, fields, strict=True)
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=fields)

        tested = pa.schema(map(schema.field, dict.fromkeys(wanted.columns) if wanted else ()))
        for group in groups:
            if not wanted or any(wanted.test(batch).any() for batch in read(group, tested)):
                yield from read(group, schema)


def _as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_duration(column.type) and pa.types.is_integer(kind):
        return column.view(kind)
    return column.cast(kind, safe=not pa.types.is_timestamp(kind))  # nanoseconds are dropped, as in Spark
