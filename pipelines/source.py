"""Open a pinned source as a table, by the fastest route that gives exactly its rows."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from fieldwise import storage
from fieldwise.errors import InputError
from pipelines.csv_files import CsvFiles
from pipelines.parquet_files import FEW_FILES, ParquetFiles
from pipelines.scan import Scan, Table, scan_through_spark
from pipelines.session import first_line, hadoop_path, literal_path, quoted
from pipelines.snapshot import Snapshot, base_folder

# Delta features that leave each file's rows and names as they are, or that `_files_are_the_table` checks further.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


@dataclass(frozen=True)
class SparkRows:
    """Any DataFrame, through Spark's own reader."""

    rows: DataFrame

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        return scan_through_spark(self.rows, columns)


@dataclass(frozen=True)
class FilteredCsv:
    files: CsvFiles
    where: str

    @property
    def columns(self) -> list[str]:
        return self.files.columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        everything = self.files.scan(self.columns, numeric)
        rows = everything.map(lambda _, blocks: (b for block in blocks for b in block.to_batches()), everything.schema)
        return scan_through_spark(_filter(rows, self.where), columns)


def open_table(session: Callable[[], SparkSession], snapshot: Snapshot) -> Table:
    """A CSV file's header is read without Spark, so that a misspelt column is refused at once."""
    where = snapshot.source.where
    if snapshot.format == "csv":
        files = CsvFiles(session, snapshot.files, snapshot.source.options)
        return FilteredCsv(files, where) if where else files

    if snapshot.format == "json":
        rows = session().read.json(_literal_paths(snapshot), mode="FAILFAST")
        return SparkRows(_filter(rows, where) if where else rows)

    rows = (_read_delta if snapshot.format == "delta" else _read_parquet)(session(), snapshot)
    relation = _plan(rows).collectLeaves().head().relation()
    partitions = list(relation.partitionSchema().fieldNames())
    direct = snapshot.format == "parquet" or _files_are_the_table(relation)
    if where:
        rows = _filter(rows, where)
        used = _condition(rows).references().toSeq()
        direct = direct and all(used.apply(place).name() in partitions for place in range(used.size()))
    are_known = 0 < len(snapshot.files) <= FEW_FILES and not where and not partitions
    known: dict[str, Any] | None = {file.location: {} for file in snapshot.files} if are_known else None
    return ParquetFiles(rows, partitions, known) if direct else SparkRows(rows)


def stored_schema(table: Table, columns: Collection[str]) -> list[Any]:
    """With Delta's own names for the columns, which tell one that was renamed or made anew from the one before."""
    assert isinstance(table, ParquetFiles | SparkRows)
    index = _plan(table.rows).collectLeaves().head().relation().location()
    is_delta = ".delta." in index.getClass().getName()
    schema = json.loads(index.getSnapshot().metadata().schemaString() if is_delta else table.rows.schema.json())
    return [field for field in schema["fields"] if field["name"] in columns]


def with_omitted_nulls(table: Table, snapshot: Snapshot, columns: Iterable[str]) -> Table:
    """Most writers of JSON leave nulls out, and so a column that holds nothing else."""
    if snapshot.format != "json" or not isinstance(table, SparkRows):
        return table
    present = set(table.columns)
    return SparkRows(table.rows.withColumns({own: F.lit(None).cast("string") for own in columns if own not in present}))


def _read_delta(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    reader, source = spark.read.format("delta").option("versionAsOf", snapshot.version), snapshot.source
    try:
        return reader.table(source.table) if source.table else reader.load(hadoop_path(snapshot.name))
    except AnalysisException as error:
        raise InputError(f"Cannot read version {snapshot.version} of {snapshot.name}: {first_line(error)}") from None


def _read_parquet(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    # pandas writes nanosecond times, which Spark reads only as integers.
    spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    first = snapshot.files[0].location
    fs, path = storage.filesystem(first)
    try:
        stored = pq.read_schema(path, filesystem=fs)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{first} is no readable Parquet file: {first_line(error)}") from None

    reader = spark.read.option("mergeSchema", True)
    if (base := base_folder(snapshot.name)) != first:
        reader = reader.option("basePath", hadoop_path(base))
    rows = reader.parquet(*_literal_paths(snapshot))
    for field in stored:
        if pa.types.is_timestamp(field.type) and rows.schema[field.name].dataType == LongType():
            nanoseconds = F.col(quoted(field.name))
            rows = rows.withColumn(field.name, F.timestamp_micros(F.call_function("div", nanoseconds, F.lit(1000))))
    return rows


def _literal_paths(snapshot: Snapshot) -> list[str]:
    return [literal_path(file.location) for file in snapshot.files]


def _files_are_the_table(relation: Any) -> bool:
    """Whether this version of a Delta table has no deleted rows within its files and no renamed columns."""
    snapshot = relation.location().getSnapshot()
    features = set(filter(None, snapshot.protocol().readerFeatureNames().mkString(",").split(",")))
    if features - _KNOWN_FEATURES or snapshot.metadata().columnMappingMode().name() != "none":
        return False
    return "deletionVectors" not in features or bool(snapshot.allFiles().where("deletionVector IS NOT NULL").isEmpty())


def _filter(rows: DataFrame, where: str) -> DataFrame:
    try:
        rows = rows.where(where)
    except AnalysisException as error:
        raise InputError(f"`source.where` is no valid SQL condition on the source: {first_line(error)}") from None
    condition = _condition(rows)
    if not condition.deterministic():
        problem = "is random. Sample by a hash instead, such as pmod(hash(request_id), 10) = 0."
    elif re.search(r"(?i)\b(current_timestamp|localtimestamp|current_time)\b|\b(now|unix_timestamp)\( *\)", where):
        problem = "reads the clock. Use current_date(), or pass the time with --set."
    elif re.search(r"(scalar-subquery|list|exists)#\d", condition.toString()):
        problem = "reads another table, whose version is not pinned. Join it into the source beforehand."
    else:
        return rows
    raise InputError(f"Every stage must read the same rows, but `source.where` {problem}")


def _plan(rows: DataFrame) -> Any:
    return rows._jdf.queryExecution().analyzed()


def _condition(filtered: DataFrame) -> Any:
    plan = _plan(filtered)
    while plan.nodeName() != "Filter":
        plan = plan.child()
    return plan.condition()
