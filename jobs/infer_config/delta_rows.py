"""Delta tables that the `deltalake` package cannot read. They are the only data for which `init` starts Spark."""

from contextlib import ExitStack

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from fieldwise.config.settings import SparkSettings
from fieldwise.store import s3, storage
from pipelines.sources.snapshot import Snapshot
from pipelines.sources.source import read_delta
from pipelines.spark.session import running_session, spark_errors, start_spark

_READ_WITHOUT_JAVA = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint"}  # by `deltalake`


def needs_spark(snapshot: Snapshot) -> bool:
    table = snapshot.name
    try:
        protocol = DeltaTable(storage.as_uri(table), storage_options=s3.delta_options(table)).protocol()
    except DeltaError:  # such as a type that it does not know. If the table is broken, Spark says so too
        return True
    return not set(protocol.reader_features or ()) <= _READ_WITHOUT_JAVA


def first_rows(snapshot: Snapshot, most_cells: int) -> tuple[pa.Table, bool]:
    """Also whether they are all."""
    with ExitStack() as cleanup:
        if (spark := running_session()) is None:
            spark = start_spark(SparkSettings(), s3.is_s3(snapshot.name))
            cleanup.callback(spark.stop)
        with spark_errors():
            rows = read_delta(spark, snapshot)
            limit = most_cells // len(rows.columns) + 1
            first = rows.limit(limit).toArrow()
    return first, len(first) < limit
