"""Plain Parquet files on Spark's route.

Spark's own reader is faster and skips what a condition rules out, so it reads wherever it gives exactly the folder's
types and values. Elsewhere, tasks read the files as on the direct route, and hand the rows to Spark.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.sources.file_metadata import METADATA_FIELD, read_with_metadata
from pipelines.sources.parquet_files import scan_files
from pipelines.sources.parquet_folder import Conflict, ParquetFolder
from pipelines.sources.parquet_reader import ParquetFile
from pipelines.sources.parquet_types import is_read_by_spark, read_type
from pipelines.sources.spark_rows import Condition, FieldJson
from pipelines.sources.where import columns_in_condition, filter_rows
from pipelines.spark.quoting import hadoop_path, literal_path, quoted
from pipelines.spark.scan import Scan, scan_in_tasks, scan_through_spark, spark_schema
from pipelines.spark.settings import change_setting, session_time_zone

_FILE_INDEX = "added by Fieldwise"  # no user's column has this name
_TASKS_PER_CORE = 4
# Hadoop hides a file whose name starts with a dot or an underscore, and refuses one whose name has a colon.
_NAME_THAT_HADOOP_REJECTS = re.compile(r"/([._][^/]*|[^/]*:[^/]*)$")


@dataclass(frozen=True)
class ParquetRows:
    """The rows of plain Parquet files that meet `source.where`. `RowsInFiles` describes the methods."""

    spark: SparkSession
    folder: ParquetFolder
    where: str | None

    @property
    def columns(self) -> list[str]:
        return self.folder.columns

    @cached_property
    def tested_columns(self) -> list[str]:
        """The columns that `where` reads."""
        if not self.where:
            return []
        # A column whose files disagree is an error only once it is read. Until then, any type will do.
        types = {
            name: pa.string() if isinstance(data_type, Conflict) else data_type
            for name, data_type in self.folder.types.items()
        }
        return columns_in_condition(self.spark, pa.schema(types), self.where)

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return self.folder.schema(columns)

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        schema = self.folder.schema(columns)
        return scan_through_spark(self._read(schema.names, self._files), schema.names, schema)

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        paths = {hadoop_path(location) for location in locations}
        files = [file for file in self._files if hadoop_path(file.location) in paths]
        schema = self.folder.schema(columns)
        rows = self._read([*schema.names, tested], files)
        return scan_through_spark(rows.where(condition(rows)), schema.names, schema)

    def stored_fields(self, columns: Collection[str]) -> list[FieldJson]:
        schema = self.folder.schema(name for name in self.columns if name in columns)
        fields = [field.jsonValue() for field in spark_schema(schema)]
        for field in fields:
            forms = self.folder.stored[field["name"]]
            field["metadata"] = dict(forms[0].spark_metadata) if forms else {}
            if any(form.in_legacy_calendar for form in forms):
                field["metadata"]["calendar"] = "legacy"
        return fields

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        schema = self.folder.schema([*columns, *self.tested_columns])
        if self._spark_can_read(schema):
            rows = self._filtered(self._read_with_spark(schema, self._files))
            return rows, rows.metadataColumn("_metadata")
        task_count = min(len(self._files), _TASKS_PER_CORE * self.spark.sparkContext.defaultParallelism)
        readers = [partial(read_with_metadata, self._files[task::task_count], schema) for task in range(task_count)]
        scan = scan_in_tasks(self.spark, schema.append(METADATA_FIELD), readers)
        return self._filtered(scan.to_frame()), F.col(METADATA_FIELD.name)

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        if not self.where:
            return self._files
        # The condition reads only partition columns, so Spark evaluates it on a table with one row for each file.
        columns: dict[str, Sequence[object]] = {}
        for name in self.tested_columns:
            columns[name] = [file.partition_values[name] for file in self._files]
        columns[_FILE_INDEX] = range(len(self._files))
        schema = self.folder.schema(self.tested_columns).append(pa.field(_FILE_INDEX, pa.int64()))
        kept = self._filtered(self.spark.createDataFrame(pa.table(columns, schema)))
        kept_indices = kept.select(_FILE_INDEX).toArrow()[_FILE_INDEX].to_pylist()
        return [self._files[index] for index in sorted(kept_indices)]

    @cached_property
    def _files(self) -> list[ParquetFile]:
        return self.folder.files(session_time_zone(self.spark))

    def _filtered(self, rows: DataFrame) -> DataFrame:
        return filter_rows(rows, self.where) if self.where else rows

    def _read(self, columns: Sequence[str], files: Sequence[ParquetFile]) -> DataFrame:
        """Return the rows of these files that meet `where`, with at least these columns."""
        schema = self.folder.schema([*columns, *self.tested_columns])
        if self._spark_can_read(schema):
            return self._filtered(self._read_with_spark(schema, files))
        return self._filtered(scan_files(self.spark, files, schema).to_frame())

    def _spark_can_read(self, schema: pa.Schema) -> bool:
        """Whether `_read_with_spark` gives exactly the types and values that the direct route gives."""
        if self._has_partition_column(schema) and not self.folder.partitions.spark_can_read(schema.names):
            return False
        if any(_NAME_THAT_HADOOP_REJECTS.search(file.location) for file in self._files):
            return False
        return all(self._spark_can_read_column(field) for field in schema)

    def _spark_can_read_column(self, field: pa.Field) -> bool:
        forms = self.folder.stored[field.name]
        if any(form.name != field.name or read_type(form.type) != field.type for form in forms):
            return False
        return self._is_in_nanoseconds(field.name) or all(is_read_by_spark(form.type) for form in forms)

    def _has_partition_column(self, schema: pa.Schema) -> bool:
        return not set(self.folder.partitions.names).isdisjoint(schema.names)

    def _is_in_nanoseconds(self, name: str) -> bool:
        """Whether every file stores this column as times in nanoseconds, as pandas does."""
        forms = self.folder.stored[name]
        return bool(forms) and all(pa.types.is_timestamp(form.type) and form.type.unit == "ns" for form in forms)

    def _read_with_spark(self, schema: pa.Schema, files: Sequence[ParquetFile]) -> DataFrame:
        """Read with Spark's own reader. It is told every type, and so guesses none."""
        partitions = self.folder.partitions
        types = dict(zip(schema.names, schema.types, strict=True))
        corrections = {}
        for name in schema.names:
            column = F.col(quoted(name))
            if name in partitions.names_with_escaped_utf8:
                corrections[name] = F.decode(F.encode(column, "ISO-8859-1"), "UTF-8")
            elif self._is_in_nanoseconds(name):  # Spark reads these only as integers
                change_setting(self.spark, "spark.sql.legacy.parquet.nanosAsLong", "true")
                types[name] = pa.int64()
                corrections[name] = F.timestamp_micros(F.call_function("div", column, F.lit(1000)))

        # These modes apply to files that do not name their calendar.
        reader = self.spark.read.options(datetimeRebaseMode="CORRECTED", int96RebaseMode="CORRECTED")
        if self._has_partition_column(schema):
            reader = reader.option("basePath", hadoop_path(partitions.base))
            for name in partitions.names:
                types.setdefault(name, pa.string())
        else:
            reader = reader.option("recursiveFileLookup", True)  # turns off the search for partitions
        paths = [literal_path(file.location) for file in files]
        rows = reader.schema(spark_schema(pa.schema(types))).parquet(*paths)
        return rows.withColumns(corrections) if corrections else rows
