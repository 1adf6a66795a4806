"""Parquet files on the direct route, on which tasks read the files themselves.

This is right only where whole files make up the table: no row within them is deleted or filtered out.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from pipelines.sources.file_listing import READING_THREADS
from pipelines.sources.parquet_reader import ParquetFile, PartitionValues, Wanted, count_rows
from pipelines.sources.spark_rows import RowsInFiles
from pipelines.spark.scan import Batches, Scan, scan_in_tasks

MIN_TASK_CELLS = 1 << 22
MAX_TASK_CELLS = 1 << 29


@dataclass(frozen=True)
class ParquetFiles:
    """A table of plain Parquet files, or of the files of one version of a Delta table."""

    rows: RowsInFiles  # the same table on Spark's route
    partitions: Sequence[str]  # the names of the partition columns
    known_files: Mapping[str, PartitionValues] | None = None  # if given, the only files to read, by their locations
    wanted: Wanted | None = None

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    @cached_property
    def files(self) -> list[ParquetFile]:
        if self.known_files is None:
            return self.rows.list_files(self.partitions)
        locations = sorted(self.known_files)
        with ThreadPoolExecutor(READING_THREADS) as pool:
            row_counts = list(pool.map(count_rows, locations))
        return [
            ParquetFile(location, row_count, self.known_files[location])
            for location, row_count in zip(locations, row_counts, strict=True)
        ]

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        names = list(dict.fromkeys(columns))
        return scan_files(self.rows.spark, self.files, self.rows.schema(names), self.wanted)


class _Piece(NamedTuple):
    """The rows of one file that one task reads. The range may reach beyond the file at either end."""

    file: ParquetFile
    rows: range


def scan_files(
    spark: SparkSession, files: Sequence[ParquetFile], schema: pa.Schema, wanted: Wanted | None = None
) -> Scan:
    """Scan the files by the direct route, with about the same number of rows for each task."""
    total_rows = sum(file.rows for file in files)
    task_count = _task_count(total_rows * len(schema), spark.sparkContext.defaultParallelism)
    rows_per_task = max(math.ceil(total_rows / task_count), 1)

    # Lay the files end to end, and give each task an equal range of those rows.
    pieces_by_task: list[list[_Piece]] = [[] for _ in range(task_count)]
    file_start = 0
    for file in files:
        if file.rows == 0:
            continue
        first_task = file_start // rows_per_task
        last_task = (file_start + file.rows - 1) // rows_per_task
        for task in range(first_task, last_task + 1):
            first_row = task * rows_per_task - file_start
            pieces_by_task[task].append(_Piece(file, range(first_row, first_row + rows_per_task)))
        file_start += file.rows
    readers = [partial(_read_pieces, pieces, schema, wanted) for pieces in pieces_by_task]
    return scan_in_tasks(spark, schema, readers)


def _task_count(cells: int, cores: int) -> int:
    """Give each core the same number of tasks, as few as `MAX_TASK_CELLS` allows, unless they would be too small."""
    tasks_per_core = math.ceil(cells / cores / MAX_TASK_CELLS)
    most_worthwhile_tasks = cells // MIN_TASK_CELLS
    return max(1, min(cores * tasks_per_core, most_worthwhile_tasks))


def _read_pieces(pieces: Sequence[_Piece], schema: pa.Schema, wanted: Wanted | None) -> Batches:
    for piece in pieces:
        yield from piece.file.read(schema, piece.rows, wanted)
