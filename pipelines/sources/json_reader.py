"""JSON Lines files as a DataFrame."""

from collections.abc import Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.sources.snapshot import Snapshot
from pipelines.spark.quoting import literal_path, quoted
from pipelines.spark.settings import session_time_zone

_FILE = "file added by Fieldwise"  # no user's column has this name
_SCHEME = r"^(\w+:)?/+"  # Spark spells this part differently, as in file:/ and s3a://


def read_json(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    """Return the files' rows, with a column for each partition that the files themselves do not have."""
    paths = [literal_path(file.location) for file in snapshot.files]
    # Spark would respell the folders' values, so its own search for partitions is turned off.
    rows = spark.read.json(paths, mode="FAILFAST", recursiveFileLookup=True)
    names_in_files = {name.lower() for name in rows.columns}
    partitions = snapshot.partitions.typed(session_time_zone(spark))
    added_columns = {name: values for name, values in partitions.items() if name.lower() not in names_in_files}
    if not added_columns or not names_in_files:
        return rows
    return _join_partitions(rows, [file.location for file in snapshot.files], added_columns)


def _join_partitions(rows: DataFrame, locations: list[str], partitions: Mapping[str, pa.Array]) -> DataFrame:
    """Give each row the partition values of its file. `partitions` has one value for each of `locations`."""
    files = rows.sparkSession.createDataFrame(pa.table({_FILE: pa.array(locations), **partitions}))
    files = files.withColumn(_FILE, F.regexp_replace(_FILE, _SCHEME, ""))
    rows_with_file = rows.withColumn(_FILE, F.regexp_replace(_file_of_each_row(rows), _SCHEME, ""))
    joined = rows_with_file.join(F.broadcast(files), rows_with_file[_FILE] == files[_FILE], "left")

    # A row that finds no file must fail, since it would otherwise get nulls without a word.
    failure = F.raise_error(F.concat(F.lit("Spark read a file under another name: "), rows_with_file[_FILE]))
    has_no_file = files[_FILE].isNull()
    partition_columns = [F.when(has_no_file, failure).otherwise(F.col(quoted(name))).alias(name) for name in partitions]
    return joined.select(*map(quoted, rows.columns), *partition_columns)


def _file_of_each_row(rows: DataFrame) -> Column:
    uri = rows.metadataColumn("_metadata")["file_path"]
    return F.url_decode(F.replace(uri, F.lit("+"), F.lit("%2B")))  # `url_decode` would take a plus for a space
