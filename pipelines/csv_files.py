"""Tasks that read CSV files themselves."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
from pyspark.sql import SparkSession

from fieldwise.settings import CsvOptions
from pipelines.csv_reader import CsvFile
from pipelines.scan import Batches, Scan, scan_in_tasks
from pipelines.snapshot import SourceFile

MIN_TASK_BYTES = 4 << 20
MAX_TASK_BYTES = 256 << 20


@dataclass(frozen=True)
class CsvFiles:
    """Every column is text, as written, but for those that a scan asks for as numbers."""

    session: Callable[[], SparkSession]
    files: Sequence[SourceFile]
    options: CsvOptions

    @cached_property
    def columns(self) -> list[str]:
        return CsvFile(self.files[0].location, self.options).columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        numbers, spark = set(numeric), self.session()
        schema = pa.schema(
            [(name, pa.float64() if name in numbers else pa.string()) for name in dict.fromkeys(columns)]
        )
        # A quoted line break makes it unsafe to start within a file, so a task takes whole files.
        per_core = sum(file.bytes for file in self.files) // spark.sparkContext.defaultParallelism
        share = min(max(per_core + 1, MIN_TASK_BYTES), MAX_TASK_BYTES)
        tasks: dict[int, list[CsvFile]] = {}
        start = 0
        for file in self.files:
            tasks.setdefault((start + file.bytes // 2) // share, []).append(CsvFile(file.location, self.options))
            start += file.bytes
        return scan_in_tasks(spark, schema, [partial(_read_files, files, schema) for files in tasks.values()])


def _read_files(files: Sequence[CsvFile], schema: pa.Schema) -> Batches:
    for file in files:
        yield from file.read(schema)
