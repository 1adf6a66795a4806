"""The Delta tables that Fieldwise writes with Spark: statistics, shards, and the results of `score` and `transform`."""

import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DayTimeIntervalType

from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from pipelines.sources.snapshot import DELTA_LOG
from pipelines.spark.quoting import hadoop_path, quoted

# A column is filled from the key of the same name in a field's description, and is null if there is no such key.
_STATISTICS_SCHEMA = pa.schema(
    [
        ("field", pa.string()),
        ("kind", pa.string()),
        ("count", pa.int64()),
        ("missing", pa.int64()),
        ("mean", pa.float64()),
        ("std", pa.float64()),
        ("min", pa.float64()),
        ("max", pa.float64()),
        ("center", pa.float64()),
        ("rank_error", pa.float64()),
        ("edges", pa.list_(pa.float64())),
        ("tokens", pa.list_(pa.string())),
        ("buckets", pa.int64()),
        ("oddity", pa.string()),
        ("stats_id", pa.string()),
        ("source", pa.string()),
        ("split", pa.string()),
        ("source_version", pa.int64()),
    ]
)
_ROW_GROUP_BYTES = 64 << 20  # a reader holds one row group at a time
_WRITER_PROPERTY = "fieldwise.writer"  # the table property that names the job which wrote a table
_NEEDS_COLUMN_MAPPING = re.compile(r"[ ,;{}()\n\t=]")  # Delta refuses these characters in names otherwise


def write_statistics_table(spark: SparkSession, statistics: Statistics, location: str) -> None:
    """Write a table with one row for each field.

    The driver writes the file itself. Rows that it sends to Spark must fit into one message, and vocabularies may not.
    """
    rows = pa.Table.from_pylist(_statistics_rows(statistics), _STATISTICS_SCHEMA)
    # Only a vocabulary can make a row large.
    rows_with_tokens = rows.filter(rows["tokens"].is_valid())
    largest_row_bytes = max(
        (rows_with_tokens.slice(index, 1).nbytes for index in range(len(rows_with_tokens))), default=1
    )
    with storage.writing(f"{location}/part-000000.parquet") as file:
        pq.write_table(rows, file, row_group_size=max(1, _ROW_GROUP_BYTES // largest_row_bytes))
    spark.sql(f"CONVERT TO DELTA parquet.{quoted(hadoop_path(location))} NO STATISTICS")


def _statistics_rows(statistics: Statistics) -> list[dict[str, Any]]:
    origin = statistics.origin
    split = json.dumps(origin.split.to_document()) if origin.split else None
    rows = []
    for name, field in statistics.fitted.items():
        row = field.description().to_document()
        row.update(
            field=name,
            kind=statistics.kind_of(name).name,
            count=field.count,
            stats_id=statistics.id,
            source=origin.source,
            source_version=origin.version,
            split=split,
        )
        rows.append(row)
    return rows


def commit_shard_files(spark: SparkSession, table: str) -> None:
    """Make a Delta table of the Parquet files that the tasks wrote."""
    # Column statistics would take another pass over the files, and say nothing about packed rows.
    spark.sql(f"CONVERT TO DELTA parquet.{quoted(hadoop_path(table))} NO STATISTICS PARTITIONED BY (split string)")


def check_replaceable(spark: SparkSession, location: str, job: str) -> None:
    """Refuse a location that holds anything but an earlier result of the same job."""
    if not _is_replaceable(spark, location, job):
        raise InputError(f"{location} holds data that `fieldwise {job}` did not write. Choose another --output.")


def _is_replaceable(spark: SparkSession, location: str, job: str) -> bool:
    if storage.exists(f"{location}/{DELTA_LOG}"):
        if not DeltaTable.isDeltaTable(spark, hadoop_path(location)):
            return True  # a log without a commit is what a failed write leaves
        (detail,) = DeltaTable.forPath(spark, hadoop_path(location)).detail().collect()
        return bool(detail["properties"].get(_WRITER_PROPERTY) == job)
    if not storage.exists(location):
        return True
    return not storage.children(location) and not storage.is_file(location)


def replace_table(rows: DataFrame, location: str, job: str) -> int:
    """Write `rows` as a table's next version, in one commit, and return their number."""
    # Delta has no type for a duration, so it is stored as seconds.
    durations = [field.name for field in rows.schema if isinstance(field.dataType, DayTimeIntervalType)]
    rows = rows.withColumns({name: F.col(quoted(name)).cast("decimal(19,6)") for name in durations})

    path = hadoop_path(location)
    writer = rows.writeTo(f"delta.{quoted(path)}").using("delta").tableProperty(_WRITER_PROPERTY, job)
    if any(_NEEDS_COLUMN_MAPPING.search(name) for name in rows.columns):
        writer = writer.tableProperty("delta.columnMapping.mode", "name")
    writer.createOrReplace()
    return rows.sparkSession.read.format("delta").load(path).count()
