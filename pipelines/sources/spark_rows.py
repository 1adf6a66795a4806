"""Spark's route: a table as a DataFrame, whose rows cross the bridge to Python."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.sources.parquet_reader import ParquetFile
from pipelines.sources.where import analyzed_plan
from pipelines.spark.scan import Scan, Table, arrow_schema, scan_through_spark
from pipelines.spark.session import quoted

Condition = Callable[[DataFrame], Column]


class RowsInFiles(Table, Protocol):
    """A table that can tell which file each row comes from."""

    @property
    def spark(self) -> SparkSession: ...

    def schema(self, columns: Sequence[str]) -> pa.Schema: ...

    def stored_fields(self, columns: Collection[str]) -> list[Any]:
        """What tells these columns from earlier ones of the same names, as JSON."""

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        """At least these columns, and a struct like Spark's `_metadata`."""

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        """Those that have rows of the table. Right only if no row of theirs is left out."""

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        """The rows that meet a condition on the column `tested`. They are known to lie in the given files."""


@dataclass(frozen=True)
class SparkRows:
    """Any DataFrame, through Spark's own reader."""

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

    def stored_fields(self, columns: Collection[str]) -> list[Any]:
        """With Delta's own names for the columns, which tell one that was renamed or made anew from the one before."""
        index = relation_of(self.rows).location()
        is_delta = ".delta." in index.getClass().getName()
        schema = json.loads(index.getSnapshot().metadata().schemaString() if is_delta else self.rows.schema.json())
        return [field for field in schema["fields"] if field["name"] in columns]

    def located(self, columns: Sequence[str]) -> tuple[DataFrame, Column]:
        return self.rows, self.rows.metadataColumn("_metadata")

    def list_files(self, partitions: Sequence[str]) -> list[ParquetFile]:
        """Spark says which files count, with their rows and partition values; no column is read for that."""
        keys = [F.col(quoted(name)) for name in partitions]
        listed = self.rows.groupBy(self.rows.metadataColumn("_metadata")["file_path"], *keys).count().toArrow()
        paths, *columns, counts = (column.to_pylist() for column in listed.columns)
        files = [
            ParquetFile(file_location(path), count, dict(zip(partitions, values, strict=True)))
            for path, count, *values in zip(paths, counts, *columns, strict=True)
        ]
        return sorted(files, key=lambda file: file.location)

    def scan_where(self, columns: Iterable[str], tested: str, condition: Condition, locations: Collection[str]) -> Scan:
        return scan_through_spark(self.rows.where(condition(self.rows)), columns)


def relation_of(rows: DataFrame) -> Any:
    """The Java object for the files behind a DataFrame."""
    return analyzed_plan(rows).collectLeaves().head().relation()


def file_location(uri: str) -> str:
    """From a `file_path` of Spark's."""
    location = unquote(uri)
    return "/" + location.removeprefix("file:").lstrip("/") if location.startswith("file:") else location
