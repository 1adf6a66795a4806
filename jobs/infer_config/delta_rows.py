"""Delta tables that the `deltalake` package cannot read. They are the only data for which `init` starts Spark."""

from typing import NamedTuple

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from fieldwise.config.settings import SparkSettings
from fieldwise.store import s3, storage
from pipelines.sources.delta_reader import read_delta
from pipelines.sources.snapshot import Snapshot
from pipelines.spark.session import spark_session

_FEATURES_THAT_DELTALAKE_READS = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint"}


class FirstRows(NamedTuple):
    """The start of a table."""

    rows: pa.Table
    are_all: bool


def needs_spark(snapshot: Snapshot) -> bool:
    """Whether a Delta table uses a feature or a type that `deltalake` does not know."""
    location = snapshot.name
    try:
        protocol = DeltaTable(storage.as_uri(location), storage_options=s3.delta_options(location)).protocol()
    except DeltaError:  # if the table is broken rather than too new, Spark will say so
        return True
    features = set(protocol.reader_features or ())
    return not features <= _FEATURES_THAT_DELTALAKE_READS


def read_first_rows(snapshot: Snapshot, max_cells: int) -> FirstRows:
    """Read about `max_cells` values from the start of a Delta table, through Spark."""
    with spark_session(SparkSettings(), uses_s3=s3.is_s3(snapshot.name)) as spark:
        table = read_delta(spark, snapshot)
        max_rows = max_cells // len(table.columns) + 1
        rows = table.limit(max_rows).toArrow()
    return FirstRows(rows, are_all=len(rows) < max_rows)
