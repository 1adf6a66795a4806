"""The Spark session of a job: the caller's, which is left as it was found, or a new one, which is stopped."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from fieldwise.config.settings import SparkSettings
from fieldwise.host import environment_variables
from fieldwise.processes import child_ids, end_children
from pipelines.spark.errors import SPARK_EXCEPTIONS, spark_errors, start_error
from pipelines.spark.settings import restoring_settings
from pipelines.spark.startup import plan_startup

# pyspark sets these when it starts, and reads them for as long as it runs.
_PYSPARK_VARIABLES = ("SPARK_AUTH_SOCKET_TIMEOUT", "SPARK_BUFFER_SIZE")
# These log a failed query with its stack trace, which `spark_errors` replaces with one message.
_QUERY_LOGGERS = ("DataFrameQueryContextLogger", "SQLQueryContextLogger")


@contextmanager
def spark_session(
    settings: SparkSettings, uses_s3: bool = False, given: SparkSession | None = None
) -> Iterator[SparkSession]:
    """Provide `given`, or else the session that the process already has, or else a new one.

    Within the block, Spark's failures become Fieldwise's errors. Afterwards a new session is stopped, and any other
    keeps running with the settings that it had before.
    """
    with ExitStack() as stack:
        spark = given or running_session()
        if spark is None:
            spark = stack.enter_context(_new_session(settings, uses_s3))
        stack.enter_context(restoring_settings(spark))
        stack.enter_context(spark_errors())
        yield spark


def running_session() -> SparkSession | None:
    """Return the session that this process already has, if any."""
    try:
        return SparkSession.active()  # `getActiveSession` would miss one that another thread started
    except PySparkRuntimeError:
        return None


def start_spark(settings: SparkSettings, uses_s3: bool = False) -> SparkSession:
    """Start a session with Delta, which the caller must stop. Jobs use `spark_session` instead."""
    startup = plan_startup(settings, uses_s3)
    try:
        with environment_variables(startup.environment):
            _start_context(startup.conf)
            return SparkSession.builder.config(map=dict(startup.conf)).getOrCreate()
    except SPARK_EXCEPTIONS as error:
        raise start_error(error) from error


@contextmanager
def _new_session(settings: SparkSettings, uses_s3: bool) -> Iterator[SparkSession]:
    """Start a session. At the end, stop it and undo what pyspark itself has changed in this process."""
    with _restoring_variables(_PYSPARK_VARIABLES), _without_query_logs():
        earlier_paths = set(sys.path)
        spark = start_spark(settings, uses_s3)
        added_paths = set(sys.path) - earlier_paths  # within Spark's temporary folder, which goes when it stops
        try:
            yield spark
        finally:
            sys.path[:] = [path for path in sys.path if path not in added_paths]
            spark.stop()


def _start_context(conf: Mapping[str, str]) -> None:
    """Start the context. pyspark takes over SIGINT, and leaves Java running if it is interrupted; both are undone."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    earlier_children = child_ids()
    try:
        SparkContext.getOrCreate(SparkConf().setAll(list(conf.items())))
    except (KeyboardInterrupt, SystemExit):
        if SparkContext._gateway is None:
            end_children(but=earlier_children)
        raise
    finally:
        if interrupt_handler is not None and signal.getsignal(signal.SIGINT) is not interrupt_handler:
            signal.signal(signal.SIGINT, interrupt_handler)


@contextmanager
def _restoring_variables(names: Iterable[str]) -> Iterator[None]:
    """Give these environment variables their present values again when the block ends."""
    original_values = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _without_query_logs() -> Iterator[None]:
    # `logging.getLogger` would create plain loggers, which refuse the arguments that pyspark passes to them later.
    loggers = [PySparkLogger.getLogger(name) for name in _QUERY_LOGGERS]
    enabled_loggers = [logger for logger in loggers if not logger.disabled]
    for logger in enabled_loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger in enabled_loggers:
            logger.disabled = False
