"""Open a pinned source as a table, by the fastest route that gives exactly its rows."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fieldwise.config.loading import Config
from fieldwise.errors import InputError
from pipelines.sources.csv_files import CsvFiles, FilteredCsv
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.parquet_rows import ParquetRows
from pipelines.sources.snapshot import Snapshot
from pipelines.sources.spark_rows import RowsInFiles, relation_of
from pipelines.sources.spark_rows import SparkRows as SparkRows
from pipelines.sources.where import filter_rows, tested_columns
from pipelines.spark.scan import Table
from pipelines.spark.session import first_line, hadoop_path, literal_path, quoted

# Delta features that leave each file's rows and names as they are, or that `_files_are_the_table` checks further.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_FILE = "file added by Fieldwise"
_SCHEME = r"^(\w+:)?/+"


def open_table(session: Callable[[], SparkSession], snapshot: Snapshot, config: Config | None = None) -> Table:
    """A CSV file's header is read without Spark, so that a misspelt column is refused at once.

    `config` says which of its columns are numbers to `source.where`.
    """
    where = snapshot.source.where
    if snapshot.format == "csv":
        files = CsvFiles(session, snapshot.csv_folder, [file.bytes for file in snapshot.files])
        return FilteredCsv(files, where, config) if where else files

    if snapshot.format == "json":
        rows = _read_json(session(), snapshot)
        return SparkRows(filter_rows(rows, where) if where else rows)

    if snapshot.format == "parquet":
        folder = snapshot.parquet_folder
        parquet, partitions = ParquetRows(session(), folder, where), folder.partitions.names
        return ParquetFiles(parquet, partitions) if set(parquet.tested) <= set(partitions) else parquet

    rows = read_delta(session(), snapshot)
    relation = relation_of(rows)
    partitions = list(relation.partitionSchema().fieldNames())
    is_direct = _files_are_the_table(relation)
    if where:
        rows = filter_rows(rows, where)
        is_direct = is_direct and set(tested_columns(rows)) <= set(partitions)
    return ParquetFiles(SparkRows(rows), partitions) if is_direct else SparkRows(rows)


def on_sparks_route(table: Table) -> RowsInFiles:
    """For Delta and Parquet."""
    assert isinstance(table, ParquetFiles | ParquetRows | SparkRows)
    return table.rows if isinstance(table, ParquetFiles) else table


def stored_schema(table: Table, columns: Collection[str]) -> list[Any]:
    """What tells these columns from earlier ones of the same names, as JSON."""
    return on_sparks_route(table).stored_fields(columns)


def with_omitted_nulls(table: Table, snapshot: Snapshot, columns: Iterable[str]) -> Table:
    """Most writers of JSON leave nulls out, and so a column that holds nothing else."""
    if snapshot.format != "json" or not isinstance(table, SparkRows):
        return table
    present = set(table.columns)
    nulls = {name: F.lit(None).cast("string") for name in columns if name not in present}
    return SparkRows(table.rows.withColumns(nulls))


def read_delta(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    reader, source = spark.read.format("delta").option("versionAsOf", snapshot.version), snapshot.source
    try:
        return reader.table(source.table) if source.table else reader.load(hadoop_path(snapshot.name))
    except AnalysisException as error:
        raise InputError(f"Cannot read version {snapshot.version} of {snapshot.name}: {first_line(error)}") from None


def _read_json(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    """Spark would respell the folders' values, so they are joined to the rows by each file's path."""
    paths = [literal_path(file.location) for file in snapshot.files]
    rows = spark.read.json(paths, mode="FAILFAST", recursiveFileLookup=True)
    in_files = {name.lower() for name in rows.columns}
    partitions = snapshot.partitions.typed(str(spark.conf.get("spark.sql.session.timeZone")))
    values = {name: column for name, column in partitions.items() if name.lower() not in in_files}
    if not values or not in_files:
        return rows
    locations = pa.array(file.location for file in snapshot.files)
    folders = spark.createDataFrame(pa.table({_FILE: locations, **values}))
    folders = folders.withColumn(_FILE, F.regexp_replace(_FILE, _SCHEME, ""))
    uri = rows.metadataColumn("_metadata")["file_path"]
    location = F.url_decode(F.replace(uri, F.lit("+"), F.lit("%2B")))
    located = rows.withColumn(_FILE, F.regexp_replace(location, _SCHEME, ""))
    joined = located.join(F.broadcast(folders), located[_FILE] == folders[_FILE], "left")
    lost = F.raise_error(F.concat(F.lit("Spark read a file under another name: "), located[_FILE]))
    checked = [F.when(folders[_FILE].isNull(), lost).otherwise(F.col(quoted(name))).alias(name) for name in values]
    return joined.select(*map(quoted, rows.columns), *checked)


def _files_are_the_table(relation: Any) -> bool:
    """Whether this version of a Delta table has no deleted rows within its files and no renamed columns."""
    snapshot = relation.location().getSnapshot()
    features = set(filter(None, snapshot.protocol().readerFeatureNames().mkString(",").split(",")))
    if features - _KNOWN_FEATURES or snapshot.metadata().columnMappingMode().name() != "none":
        return False
    return "deletionVectors" not in features or bool(snapshot.allFiles().where("deletionVector IS NOT NULL").isEmpty())
