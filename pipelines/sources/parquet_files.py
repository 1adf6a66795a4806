"""The direct route: tasks read Parquet files themselves. This is right only where the files are exactly the table."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from pipelines.sources.parquet_reader import READING_THREADS, ParquetFile, count_rows
from pipelines.sources.parquet_reader import Wanted as Wanted
from pipelines.sources.spark_rows import RowsInFiles
from pipelines.spark.scan import Batches, Scan, scan_in_tasks

MIN_TASK_CELLS = 1 << 22
MAX_TASK_CELLS = 1 << 29


@dataclass(frozen=True)
class ParquetFiles:
    rows: RowsInFiles  # the same table on Spark's route
    partitions: Sequence[str]
    known_files: Mapping[str, Mapping[str, Any]] | None = None  # all that count, with their partition values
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
            counted = zip(locations, pool.map(count_rows, locations), strict=True)
        return [ParquetFile(location, rows, self.known_files[location]) for location, rows in counted]

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        return scan_files(self.rows.spark, self.files, self.rows.schema(list(dict.fromkeys(columns))), self.wanted)


def scan_files(
    spark: SparkSession, files: Sequence[ParquetFile], schema: pa.Schema, wanted: Wanted | None = None
) -> Scan:
    total = sum(file.rows for file in files)
    cells, cores = total * len(schema), spark.sparkContext.defaultParallelism
    tasks = max(1, min(cells // MIN_TASK_CELLS, cores * math.ceil(cells / cores / MAX_TASK_CELLS)))
    share = max(math.ceil(total / tasks), 1)

    # Lay the files end to end, and give each task an equal range of rows.
    pieces: list[list[tuple[ParquetFile, range]]] = [[] for _ in range(tasks)]
    start = 0
    for file in (file for file in files if file.rows):
        for task in range(start // share, (start + file.rows - 1) // share + 1):
            pieces[task].append((file, range(task * share - start, (task + 1) * share - start)))
        start += file.rows
    return scan_in_tasks(spark, schema, [partial(_read_pieces, of_task, schema, wanted) for of_task in pieces])


def _read_pieces(pieces: Sequence[tuple[ParquetFile, range]], schema: pa.Schema, wanted: Wanted | None) -> Batches:
    for file, rows in pieces:
        yield from file.read(schema, rows, wanted)
