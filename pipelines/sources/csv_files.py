"""Tasks that read CSV files themselves."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from fieldwise.config.loading import Config
from pipelines.sources.csv_folder import CsvFolder, CsvPart
from pipelines.sources.where import filter_rows, tested_columns_of
from pipelines.spark.scan import Batches, Scan, scan_in_tasks, scan_through_spark

MIN_TASK_BYTES = 4 << 20
MAX_TASK_BYTES = 256 << 20


@dataclass(frozen=True)
class CsvFiles:
    """Every column is text, as written, but for those that a scan asks for as numbers."""

    session: Callable[[], SparkSession]
    folder: CsvFolder
    sizes: Sequence[int]  # of each file, in bytes

    @property
    def columns(self) -> list[str]:
        return self.folder.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        return self.scan_as(_schema(columns, numeric))

    def scan_as(self, schema: pa.Schema) -> Scan:
        """A column may occur twice, as text and as numbers."""
        spark = self.session()
        # A quoted line break makes it unsafe to start within a file, so a task takes whole files.
        per_core = sum(self.sizes) // spark.sparkContext.defaultParallelism
        share = min(max(per_core + 1, MIN_TASK_BYTES), MAX_TASK_BYTES)
        tasks: dict[int, list[CsvPart]] = {}
        start = 0
        for part, size in zip(self.folder.parts, self.sizes, strict=True):
            tasks.setdefault((start + size // 2) // share, []).append(part)
            start += size
        return scan_in_tasks(spark, schema, [partial(_read_parts, parts, schema) for parts in tasks.values()])


@dataclass(frozen=True)
class FilteredCsv:
    files: CsvFiles
    where: str
    config: Config | None  # its numeric fields are numbers to `where`; without one, those of each scan are

    @property
    def columns(self) -> list[str]:
        return self.files.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        wanted = _schema(columns, numeric)
        everything = _schema(self.columns, self.config.plan_fields(self.columns).numeric if self.config else numeric)
        tested = tested_columns_of(self.files.session(), everything, self.where)
        aliases = [f"column {index} added by Fieldwise" for index in range(len(wanted))]
        rows = self.files.scan_as(pa.schema([*map(everything.field, tested), *wanted])).to_frame()
        kept = filter_rows(rows.toDF(*tested, *aliases), self.where)
        return scan_through_spark(kept, aliases, wanted)


def _schema(columns: Iterable[str], numeric: Collection[str]) -> pa.Schema:
    numbers = set(numeric)
    return pa.schema({name: pa.float64() if name in numbers else pa.string() for name in columns})


def _read_parts(parts: Sequence[CsvPart], schema: pa.Schema) -> Batches:
    for part in parts:
        yield from part.read(schema)
