"""One version of a Delta table as a DataFrame, and whether tasks may read its files themselves."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from fieldwise.errors import InputError
from pipelines.sources.snapshot import Snapshot
from pipelines.spark.errors import first_line
from pipelines.spark.plans import relation_of
from pipelines.spark.quoting import hadoop_path

# Delta features that leave each file's rows and names as they are, or that `files_are_the_table` checks further.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


def read_delta(spark: SparkSession, snapshot: Snapshot) -> DataFrame:
    """Return all rows of the pinned version."""
    reader = spark.read.format("delta").option("versionAsOf", snapshot.version)
    try:
        if snapshot.source.table:
            return reader.table(snapshot.source.table)
        return reader.load(hadoop_path(snapshot.name))
    except AnalysisException as error:
        raise InputError(f"Cannot read version {snapshot.version} of {snapshot.name}: {first_line(error)}") from None


def partition_names(rows: DataFrame) -> list[str]:
    """Return the names of the partition columns of a result of `read_delta`."""
    return list(relation_of(rows).partitionSchema().fieldNames())


def files_are_the_table(rows: DataFrame) -> bool:
    """Whether the files behind a result of `read_delta` hold no deleted rows and no renamed columns."""
    delta_snapshot = relation_of(rows).location().getSnapshot()
    feature_list = delta_snapshot.protocol().readerFeatureNames().mkString(",")
    features = {feature for feature in feature_list.split(",") if feature}
    if not features <= _KNOWN_FEATURES:
        return False
    if delta_snapshot.metadata().columnMappingMode().name() != "none":
        return False
    if "deletionVectors" in features:
        return bool(delta_snapshot.allFiles().where("deletionVector IS NOT NULL").isEmpty())
    return True
