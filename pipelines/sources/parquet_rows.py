"""Plain Parquet files on Spark's route.

Spark's own reader is faster and skips what a condition rules out, so it reads wherever it gives exactly the folder's
types and values. Elsewhere, tasks read the files as on the direct route, and hand the rows to Spark.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fieldwise.store import storage
from pipelines.sources.parquet_files import scan_files
from pipelines.sources.parquet_folder import Conflict, ParquetFolder
from pipelines.sources.parquet_reader import ParquetFile
from pipelines.sources.parquet_types import is_read_by_spark, read_type
from pipelines.sources.spark_rows import Condition
from pipelines.sources.where import filter_rows, tested_columns_of
from pipelines.spark.scan import Batches, Scan, scan_in_tasks, scan_through_spark, spark_schema
from pipelines.spark.session import hadoop_path, literal_path, quoted
from pipelines.spark.settings import change_setting

_ADDED = "added by Fieldwise"  # names a column of our own among the user's
_FILE_METADATA = pa.struct(
    {
        "file_path": pa.string(),
        "file_size": pa.int64(),
        "file_modification_time": pa.timestamp("us", "UTC"),
        "row_index": pa.int64(),
    }
)
_TASKS_PER_CORE = 4


@dataclass(frozen=True)
class ParquetRows:
    spark: SparkSession
    folder: ParquetFolder
    where: str | None

    @property
    def columns(self) -> list[str]:
        return self.folder.columns

    @cached_property
    def tested(self) -> list[str]:
        """The columns that `where` reads."""
        if not self.where:
            return []
        types = {name: pa.string() if isinstance(kind, Conflict) else kind for name, kind in self.folder.types.items()}
        return tested_columns_of(self.spark, pa.schema(types), self.where)

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return self.folder.schema(columns)

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        schema = self.folder.schema(columns)
        return scan_through_spark(self._frame(schema.names, self._files), schema.names, schema)

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        paths = set(map(hadoop_path, locations))
        files = [file for file in self._files if hadoop_path(file.location) in paths]
        schema = self.folder.schema(columns)
        rows = self._frame([*schema.names, tested], files)
        return scan_through_spark(rows.where(condition(rows)), schema.names, schema)

    def stored_fields(self, columns: Collection[str]) -> list[Any]:
        schema = self.folder.schema(name for name in self.columns if name in columns)
        fields = [field.jsonValue() for field in spark_schema(schema)]
        for field in fields:
            forms = self.folder.stored[field["name"]]
            field["metadata"] = dict(forms[0].spark_metadata) if forms else {}
            if any(form.in_legacy_calendar for form in forms):
                field["metadata"]["calendar"] = "legacy"
        return fields

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        schema = self.folder.schema([*columns, *self.tested])
        if self._suits_spark(schema):
            rows = self._filter(self._read_with_spark(schema, self._files))
            return rows, rows.metadataColumn("_metadata")
        tasks = min(len(self._files), _TASKS_PER_CORE * self.spark.sparkContext.defaultParallelism)
        readers = [partial(_read_located, self._files[task::tasks], schema) for task in range(tasks)]
        scan = scan_in_tasks(self.spark, schema.append(pa.field(_ADDED, _FILE_METADATA)), readers)
        return self._filter(scan.to_frame()), F.col(_ADDED)

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        if not self.where:
            return self._files
        values = {name: [file.partition_values[name] for file in self._files] for name in self.tested}
        schema = self.folder.schema(self.tested).append(pa.field(_ADDED, pa.int64()))
        listing = self.spark.createDataFrame(pa.table(values | {_ADDED: range(len(self._files))}, schema))
        kept = self._filter(listing).select(_ADDED).toArrow()[_ADDED].to_pylist()
        return [self._files[index] for index in sorted(kept)]

    @cached_property
    def _files(self) -> list[ParquetFile]:
        return self.folder.files(str(self.spark.conf.get("spark.sql.session.timeZone")))

    def _filter(self, rows: DataFrame) -> DataFrame:
        return filter_rows(rows, self.where) if self.where else rows

    def _frame(self, columns: Sequence[str], files: Sequence[ParquetFile]) -> DataFrame:
        schema = self.folder.schema([*columns, *self.tested])
        if self._suits_spark(schema):
            return self._filter(self._read_with_spark(schema, files))
        return self._filter(scan_files(self.spark, files, schema).to_frame())

    def _suits_spark(self, schema: pa.Schema) -> bool:
        partitions = self.folder.partitions
        if set(partitions.names) & set(schema.names) and not partitions.suit_spark(schema.names):
            return False
        if any(re.search(r"/([._][^/]*|[^/]*:[^/]*)$", file.location) for file in self._files):
            return False  # Hadoop hides or refuses such a name
        return all(self._is_read_by_spark(field) for field in schema)

    def _is_read_by_spark(self, field: pa.Field) -> bool:
        forms = self.folder.stored[field.name]
        if any(form.name != field.name or read_type(form.type) != field.type for form in forms):
            return False
        return self._is_in_nanoseconds(field.name) or all(is_read_by_spark(form.type) for form in forms)

    def _is_in_nanoseconds(self, name: str) -> bool:
        forms = self.folder.stored[name]
        return bool(forms) and all(pa.types.is_timestamp(form.type) and form.type.unit == "ns" for form in forms)

    def _read_with_spark(self, schema: pa.Schema, files: Sequence[ParquetFile]) -> DataFrame:
        """Spark is told every type, and so guesses none."""
        partitions = self.folder.partitions
        types = dict(zip(schema.names, schema.types, strict=True))
        repairs = {}
        for name in schema.names:
            column = F.col(quoted(name))
            if name in partitions.escaped_utf8:
                repairs[name] = F.decode(F.encode(column, "ISO-8859-1"), "UTF-8")
            elif self._is_in_nanoseconds(name):  # as pandas writes times; Spark reads them only as integers
                change_setting(self.spark, "spark.sql.legacy.parquet.nanosAsLong", "true")
                types[name] = pa.int64()
                repairs[name] = F.timestamp_micros(F.call_function("div", column, F.lit(1000)))
        # These modes are for files that do not name their calendar.
        reader = self.spark.read.options(datetimeRebaseMode="CORRECTED", int96RebaseMode="CORRECTED")
        if set(partitions.names) & set(types):
            reader = reader.option("basePath", hadoop_path(partitions.base))
            types |= {name: pa.string() for name in partitions.names if name not in types}
        else:
            reader = reader.option("recursiveFileLookup", True)  # turns off the search for partitions
        rows = reader.schema(spark_schema(pa.schema(types))).parquet(*(literal_path(file.location) for file in files))
        return rows.withColumns(repairs) if repairs else rows


def _read_located(files: Sequence[ParquetFile], schema: pa.Schema) -> Batches:
    """With each file described as Spark would, so that a day's fingerprint does not depend on who read it."""
    for file in files:
        fs, path = storage.filesystem(file.location)
        with storage.accessing(file.location):
            size, changed = fs.size(path), fs.modified(path)
        uri = re.sub(r"[^\w!$&'()*+,;=:@/.~-]", lambda found: quote(found[0]), hadoop_path(file.location))
        description = (
            uri.replace("file:///", "file:/"),
            size,
            changed.replace(microsecond=changed.microsecond // 1000 * 1000),
        )
        start = 0
        for batch in file.read(schema):
            members = [
                pa.repeat(pa.scalar(value, field.type), len(batch))
                for value, field in zip(description, _FILE_METADATA, strict=False)
            ]
            row_indexes = pa.array(np.arange(start, start + len(batch)))
            yield batch.append_column(_ADDED, pa.StructArray.from_arrays([*members, row_indexes], type=_FILE_METADATA))
            start += len(batch)
