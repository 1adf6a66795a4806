"""The Delta tables that Fieldwise writes."""

import json
import re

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
from pipelines.spark.session import hadoop_path, quoted

_STATISTICS = pa.schema(
    [(name, pa.string()) for name in ("field", "kind")]
    + [(name, pa.int64()) for name in ("count", "missing")]
    + [(name, pa.float64()) for name in ("mean", "std", "min", "max", "center", "rank_error")]
    + [("edges", pa.list_(pa.float64())), ("tokens", pa.list_(pa.string())), ("buckets", pa.int64())]
    + [(name, pa.string()) for name in ("oddity", "stats_id", "source", "split")]
    + [("source_version", pa.int64())]
)
_ROW_GROUP_BYTES = 64 << 20  # a reader holds one row group at a time
_WRITER = "fieldwise.writer"


def write_statistics_table(spark: SparkSession, statistics: Statistics, location: str) -> None:
    """One row a field."""
    origin = statistics.origin
    shared = {"stats_id": statistics.id, "source": origin["source"], "source_version": origin["version"]}
    shared["split"] = json.dumps(origin["split"])
    lines = [{"field": name, "kind": "numeric", **field.describe()} for name, field in statistics.numeric.items()]
    lines += [
        {"field": name, "kind": "categorical", "count": field.rows - field.missing, **field.describe()}
        for name, field in statistics.categorical.items()
    ]
    # Written here, since rows sent from the driver must fit into one of Spark's messages, and vocabularies may not.
    rows = pa.Table.from_pylist([line | shared for line in lines], _STATISTICS)
    largest = max((rows.slice(index, 1).nbytes for index in range(statistics.width, len(rows))), default=1)
    with storage.writing(f"{location}/part-000000.parquet") as file:
        pq.write_table(rows, file, row_group_size=max(1, _ROW_GROUP_BYTES // largest))
    spark.sql(f"CONVERT TO DELTA parquet.{quoted(hadoop_path(location))} NO STATISTICS")


def commit_shard_files(spark: SparkSession, table: str) -> None:
    """Make a Delta table of the Parquet files that tasks wrote."""
    # Column statistics would take another pass over the files, and say nothing about packed rows.
    spark.sql(f"CONVERT TO DELTA parquet.{quoted(hadoop_path(table))} NO STATISTICS PARTITIONED BY (split string)")


def check_replaceable(spark: SparkSession, location: str, job: str) -> None:
    """Refuse a location that holds anything but an earlier result of the same job."""
    if storage.exists(f"{location}/{DELTA_LOG}") and DeltaTable.isDeltaTable(spark, hadoop_path(location)):
        properties = DeltaTable.forPath(spark, hadoop_path(location)).detail().collect()[0]["properties"]
        if properties.get(_WRITER) == job:
            return
    elif storage.exists(f"{location}/{DELTA_LOG}") or not storage.exists(location):
        return  # nothing is there, or only what a write left before it failed
    elif not storage.children(location) and not storage.is_file(location):
        return
    raise InputError(f"{location} holds data that `fieldwise {job}` did not write. Choose another --output.")


def replace_table(rows: DataFrame, location: str, job: str) -> int:
    """Write `rows` as a table's next version, in one commit, and return their number."""
    # Delta has no type for a duration, so it is stored as seconds.
    durations = [field.name for field in rows.schema if isinstance(field.dataType, DayTimeIntervalType)]
    rows = rows.withColumns({name: F.col(quoted(name)).cast("decimal(19,6)") for name in durations})
    writer = rows.writeTo(f"delta.{quoted(hadoop_path(location))}").using("delta").tableProperty(_WRITER, job)
    if any(re.search(r"[ ,;{}()\n\t=]", name) for name in rows.columns):
        writer = writer.tableProperty("delta.columnMapping.mode", "name")  # Delta's only way to keep such names
    writer.createOrReplace()
    return rows.sparkSession.read.format("delta").load(hadoop_path(location)).count()
