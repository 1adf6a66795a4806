"""CSV files on the direct route, on which tasks read the files themselves."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from fieldwise.config.run_config import Config
from pipelines.sources.csv_folder import CsvFolder, CsvPart
from pipelines.sources.where import columns_in_condition, filter_rows
from pipelines.spark.scan import Batches, Scan, scan_in_tasks, scan_through_spark

MIN_TASK_BYTES = 4 << 20
MAX_TASK_BYTES = 256 << 20


@dataclass(frozen=True)
class CsvFiles:
    """A table of CSV files. Every column is text, as written, except those that a scan asks for as numbers."""

    session: Callable[[], SparkSession]  # called only for a scan, so that the columns are known without Spark
    folder: CsvFolder
    sizes: Sequence[int]  # of each file, in bytes

    @property
    def columns(self) -> list[str]:
        return self.folder.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        return self.scan_as(_schema(columns, numeric))

    def scan_as(self, schema: pa.Schema) -> Scan:
        """Scan the columns of `schema`. It may name a column twice, once as text and once as numbers."""
        spark = self.session()
        tasks = self._parts_by_task(spark.sparkContext.defaultParallelism)
        return scan_in_tasks(spark, schema, [partial(_read_parts, parts, schema) for parts in tasks])

    def _parts_by_task(self, cores: int) -> list[list[CsvPart]]:
        """Lay the files end to end, cut that into equal ranges, and give each file to the range of its middle.

        A task takes whole files, because a line break within quotes makes it unsafe to start within one.
        """
        bytes_per_core = sum(self.sizes) // cores + 1
        bytes_per_task = min(max(bytes_per_core, MIN_TASK_BYTES), MAX_TASK_BYTES)
        parts_by_task: dict[int, list[CsvPart]] = {}
        file_start = 0
        for part, size in zip(self.folder.parts, self.sizes, strict=True):
            task = (file_start + size // 2) // bytes_per_task
            parts_by_task.setdefault(task, []).append(part)
            file_start += size
        return list(parts_by_task.values())


@dataclass(frozen=True)
class FilteredCsv:
    """The rows of CSV files that meet `source.where`. Tasks read the files, and Spark evaluates the condition."""

    files: CsvFiles
    where: str
    config: Config | None

    @property
    def columns(self) -> list[str]:
        return self.files.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        wanted = _schema(columns, numeric)
        condition_schema = self._schema_for_condition(numeric)
        tested_names = columns_in_condition(self.files.session(), condition_schema, self.where)
        tested_fields = [condition_schema.field(name) for name in tested_names]
        rows = self.files.scan_as(pa.schema([*tested_fields, *wanted])).to_frame()
        # The scan may want a tested column too, and in another type, so its columns get names of their own.
        aliases = [f"column {index} added by Fieldwise" for index in range(len(wanted))]
        kept_rows = filter_rows(rows.toDF(*tested_names, *aliases), self.where)
        return scan_through_spark(kept_rows, aliases, wanted)

    def _schema_for_condition(self, numeric_in_scan: Collection[str]) -> pa.Schema:
        """With a config, the condition sees its numeric fields as numbers, and so keeps the same rows in every scan."""
        if self.config is None:
            return _schema(self.columns, numeric_in_scan)
        return _schema(self.columns, self.config.plan_fields(self.columns).read_as_numbers)


def _schema(columns: Iterable[str], numeric: Collection[str]) -> pa.Schema:
    numeric_names = set(numeric)
    return pa.schema({name: pa.float64() if name in numeric_names else pa.string() for name in columns})


def _read_parts(parts: Sequence[CsvPart], schema: pa.Schema) -> Batches:
    for part in parts:
        yield from part.read(schema)
