"""Open a pinned source as a table, by the fastest route that gives exactly its rows.

`pipelines/spark/scan.py` describes the two routes. The direct one is faster, but it reads whole files. Delta and
Parquet therefore take it only if `source.where` reads nothing but partition columns.
"""

from collections.abc import Callable, Collection, Iterable

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from fieldwise.config.run_config import Config
from pipelines.sources.csv_files import CsvFiles, FilteredCsv
from pipelines.sources.delta_reader import files_are_the_table, partition_names, read_delta
from pipelines.sources.json_reader import read_json
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.parquet_rows import ParquetRows
from pipelines.sources.snapshot import Snapshot
from pipelines.sources.spark_rows import FieldJson, RowsInFiles, SparkRows
from pipelines.sources.where import filter_rows, filtered_columns
from pipelines.spark.scan import Table


def open_table(session: Callable[[], SparkSession], snapshot: Snapshot, config: Config | None = None) -> Table:
    """Open a snapshot, filtered by its `source.where`.

    `session` is not called for CSV files, so that a misspelt column is refused before Spark starts. `config` says which
    of their columns the condition sees as numbers.
    """
    if snapshot.format == "csv":
        return _open_csv(session, snapshot, config)
    if snapshot.format == "json":
        return _open_json(session(), snapshot)
    if snapshot.format == "parquet":
        return _open_parquet(session, snapshot)
    return _open_delta(session(), snapshot)


def on_sparks_route(table: Table) -> RowsInFiles:
    """Return a Delta or Parquet table as Spark reads it, whichever route `open_table` chose."""
    if isinstance(table, ParquetFiles):
        return table.rows
    assert isinstance(table, ParquetRows | SparkRows)
    return table


def stored_schema(table: Table, columns: Collection[str]) -> list[FieldJson]:
    """Return what tells these columns of a Delta or Parquet table from earlier ones of the same names."""
    return on_sparks_route(table).stored_fields(columns)


def with_omitted_nulls(table: Table, snapshot: Snapshot, columns: Iterable[str]) -> Table:
    """Add those of `columns` that a JSON table lacks, as nulls. A table in any other format stays as it is.

    Most writers of JSON leave nulls out, so a column that holds nothing else does not appear at all.
    """
    if snapshot.format != "json" or not isinstance(table, SparkRows):
        return table
    present = set(table.columns)
    nulls = {name: F.lit(None).cast("string") for name in columns if name not in present}
    return SparkRows(table.rows.withColumns(nulls))


def _open_csv(session: Callable[[], SparkSession], snapshot: Snapshot, config: Config | None) -> Table:
    files = CsvFiles(session, snapshot.csv_folder, sizes=[file.bytes for file in snapshot.files])
    where = snapshot.condition(files.columns)
    return FilteredCsv(files, where, config) if where else files


def _open_json(spark: SparkSession, snapshot: Snapshot) -> Table:
    rows = read_json(spark, snapshot)
    if where := snapshot.condition(rows.columns):
        rows = filter_rows(rows, where)
    return SparkRows(rows)


def _open_parquet(session: Callable[[], SparkSession], snapshot: Snapshot) -> Table:
    folder = snapshot.parquet_folder  # first, so that a broken file is refused before Spark starts
    partitions = folder.partitions.names
    rows = ParquetRows(session(), folder, snapshot.condition([*folder.columns, *partitions]))
    if set(rows.tested_columns) <= set(partitions):
        return ParquetFiles(rows, partitions)
    return rows


def _open_delta(spark: SparkSession, snapshot: Snapshot) -> Table:
    rows = read_delta(spark, snapshot)
    partitions = partition_names(rows)
    is_direct = files_are_the_table(rows)
    if where := snapshot.condition(rows.columns):
        rows = filter_rows(rows, where)
        is_direct = is_direct and set(filtered_columns(rows)) <= set(partitions)
    if is_direct:
        return ParquetFiles(SparkRows(rows), partitions)
    return SparkRows(rows)
