"""The SQL settings of a Spark session, which a job may change and must restore afterwards.

Spark reads a setting when a query runs, which is long after its DataFrame was built. A change therefore lasts until the
job ends. Jobs in several threads may share a session, and then the last one to end restores it.

Only the settings that a job has changed are restored. Others may change meanwhile for good reasons: the caller's other
threads may set them, and Delta turns on Parquet's field ids at a session's first query and needs them from then on.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from pipelines.spark.errors import SPARK_EXCEPTIONS

# Delta sets this whenever a job writes a table. Left like that, it would be taken for the caller's own last commit.
_LAST_COMMIT_VERSION = "spark.databricks.delta.lastCommitVersionInSession"


@dataclass
class _Changes:
    """What the running jobs have changed in one session."""

    running_jobs: int = 0
    original_values: dict[str, str | None] = field(default_factory=dict)  # None for a setting that was not set


_changes_by_session: dict[SparkSession, _Changes] = {}
_lock = threading.Lock()


def session_time_zone(spark: SparkSession) -> str:
    """Return the zone in which this session reads a time that names none."""
    return str(spark.conf.get("spark.sql.session.timeZone"))


def change_setting(spark: SparkSession, key: str, value: str) -> None:
    """Set a SQL setting until the enclosing `restoring_settings` ends. Outside of one, the change stays."""
    with _lock:
        changes = _changes_by_session.get(spark)
        if changes is not None and key not in changes.original_values:
            changes.original_values[key] = spark.conf.get(key, None)
        spark.conf.set(key, value)


@contextmanager
def restoring_settings(spark: SparkSession) -> Iterator[None]:
    """Undo what the job changes in this session when the block ends, also after an error."""
    with _lock:
        if spark not in _changes_by_session:
            last_commit_version = spark.conf.get(_LAST_COMMIT_VERSION, None)
            _changes_by_session[spark] = _Changes(original_values={_LAST_COMMIT_VERSION: last_commit_version})
        changes = _changes_by_session[spark]
        changes.running_jobs += 1
    try:
        yield
    finally:
        with _lock:
            changes.running_jobs -= 1
            if changes.running_jobs == 0:
                del _changes_by_session[spark]
                _restore(spark, changes)


def _restore(spark: SparkSession, changes: _Changes) -> None:
    # If Java has died there is nothing left to restore, and the job's own error is the one to report.
    with suppress(*SPARK_EXCEPTIONS, ConnectionError):
        for key, value in changes.original_values.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)
