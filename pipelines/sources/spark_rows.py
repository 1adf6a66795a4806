"""A table on Spark's route: a DataFrame, whose rows Spark reads and then converts for Python."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.sources.parquet_reader import ParquetFile
from pipelines.spark.plans import relation_of
from pipelines.spark.quoting import quoted
from pipelines.spark.scan import Scan, Table, arrow_schema, scan_through_spark

Condition = Callable[[DataFrame], Column]
FieldJson = dict[str, Any]  # one field of a schema, in Spark's own JSON; Fieldwise only puts it into stage keys


class RowsInFiles(Table, Protocol):
    """A table that can tell which file each row comes from."""

    @property
    def spark(self) -> SparkSession: ...

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        """Return the types that these columns are read as."""

    def stored_fields(self, columns: Collection[str]) -> list[FieldJson]:
        """Return what tells these columns from earlier ones of the same names."""

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        """Return the rows with at least these columns, and a struct like Spark's `_metadata` that names their files."""

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        """Return the files that hold the table's rows. This is right only if the table has all rows of each."""

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        """Scan the rows that meet a condition on the column `tested`. They are known to lie in the given files."""


@dataclass(frozen=True)
class SparkRows:
    """Any DataFrame as a table. `RowsInFiles` describes the methods."""

    rows: DataFrame

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    @property
    def spark(self) -> SparkSession:
        return self.rows.sparkSession

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        return scan_through_spark(self.rows, columns)

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return arrow_schema(self.rows, columns)

    def stored_fields(self, columns: Collection[str]) -> list[FieldJson]:
        file_index = relation_of(self.rows).location()
        is_delta = ".delta." in file_index.getClass().getName()
        # Delta's schema has its inner names, which tell a column that was renamed or made anew from the one before.
        schema_json = file_index.getSnapshot().metadata().schemaString() if is_delta else self.rows.schema.json()
        return [field for field in json.loads(schema_json)["fields"] if field["name"] in columns]

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        return self.rows, self.rows.metadataColumn("_metadata")

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        # Spark counts each file's rows without reading any of its columns.
        file_path = self.rows.metadataColumn("_metadata")["file_path"]
        partition_columns = [F.col(quoted(name)) for name in partitions]
        counts = self.rows.groupBy(file_path, *partition_columns).count().toArrow()
        columns = [column.to_pylist() for column in counts.columns]
        files = []
        for uri, *values, row_count in zip(*columns, strict=True):
            partition_values = dict(zip(partitions, values, strict=True))
            files.append(ParquetFile(file_location(uri), row_count, partition_values))
        return sorted(files, key=lambda file: file.location)

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        return scan_through_spark(self.rows.where(condition(self.rows)), columns)


def file_location(uri: str) -> str:
    """Turn a `file_path` of Spark's into a location. That of a local file is a plain path."""
    location = unquote(uri)
    if location.startswith("file:"):
        return "/" + location.removeprefix("file:").lstrip("/")
    return location
