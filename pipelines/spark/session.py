"""A Spark session with Delta, and Spark's failures as messages a user can act on."""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from fieldwise import errors
from fieldwise.config.settings import SparkSettings
from fieldwise.errors import FieldwiseError, InputError, StorageError
from fieldwise.processes import child_ids, end_children
from fieldwise.store import s3
from pipelines.spark.jars import OLDEST_JAVA, delta_jars, find_java, s3_jars

_EVERYWHERE = {
    "spark.app.name": "fieldwise",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    # By default glibc hands each large numpy buffer back to the kernel, and page faults then double a task's time.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_ON_ONE_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.executorEnv.PYTHONSAFEPATH": "1",  # a `pipelines` folder in the working directory must not hide ours
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(os.cpu_count()),
    "spark.databricks.delta.snapshotPartitions": "1",
}
_LISTS = {"spark.jars": ",", "spark.sql.extensions": ",", "spark.driver.extraClassPath": os.pathsep}
# Error classes of Spark and Delta that mean the data is at fault, so that a retry cannot help.
_BAD_DATA = re.compile(
    r"\[(CANNOT_READ_FILE_FOOTER|CANNOT_MERGE_\w+|CAST_\w+|DIVIDE_BY_ZERO|COLUMN_ALREADY_EXISTS|PARQUET_\w+"
    r"|CONFLICTING_\w+|FAILED_READ_FILE\.(CANNOT_READ_FILE_FOOTER|PARQUET_\w+|FILE_NOT_EXIST)|DELTA_DUPLICATE_\w+)\] .*"
)
# Spark wraps these in the same error classes, although the data may be sound.
_STORAGE_FAILURE = re.compile(
    r"^(?:Caused by: |: )(?:software\.amazon\.awssdk\.|org\.apache\.hadoop\.fs\.s3a\.|java\.net\.(?:Socket|Connect)"
    r"|java\.[\w.]+: .*(?:Stale file handle|Input/output error|No space left on device))",
    re.MULTILINE,
)
_CLUSTER_AWAY = re.compile(
    "masters are unresponsive|stopped SparkContext|Connection refused|ConnectException|BindException|TimeoutException"
)


def running_session() -> SparkSession | None:
    """The session that this process already has. `getActiveSession` would miss one that another thread started."""
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def start_spark(settings: SparkSettings, uses_s3: bool = False) -> SparkSession:
    """A new session. Under `spark-submit`, that command chooses the master and the jars."""
    conf: dict[str, Any] = _EVERYWHERE | (s3.spark_conf() if uses_s3 else {})
    conf[f"spark.executorEnv.{s3.NO_METADATA}"] = os.environ.get(s3.NO_METADATA, "true")
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        find_java()
        quiet = Path(__file__).with_name("log4j2.properties").as_uri()
        conf["spark.master"] = settings.master or str(settings.conf.get("spark.master", "local[*]"))
        conf["spark.driver.defaultJavaOptions"] = f"-Dlog4j.configurationFile={quiet}"
        if conf["spark.master"].startswith("local"):
            conf |= _ON_ONE_MACHINE
            os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
            os.environ["PYSPARK_PYTHON"] = sys.executable
            if uses_s3:  # on the class path, since `spark.jars` would copy their 600 MB at every start
                conf["spark.driver.extraClassPath"] = os.pathsep.join(s3_jars())
        conf["spark.jars"] = ",".join(delta_jars())
    for key, value in settings.conf.items():
        # A user's jars and extensions join Delta's rather than replace them.
        conf[key] = f"{conf[key]}{_LISTS[key]}{value}" if key in _LISTS and key in conf else value
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    try:
        _start_context(conf)
        return SparkSession.builder.config(map=conf).getOrCreate()
    except (PySparkException, Py4JError) as error:
        failure = f"Spark did not start: {root_cause(error)}."
        if _CLUSTER_AWAY.search(str(error)):
            raise FieldwiseError(f"{failure} Check that `spark.master` is up.") from error
        remedy = f"Check `spark.master`, `spark.conf`, and that Java is {OLDEST_JAVA} or later."
        raise InputError(f"{failure} {remedy}") from error


def _start_context(conf: dict[str, Any]) -> None:
    """pyspark takes over SIGINT, and leaves Java running if it is interrupted while that starts. Undo both."""
    pairs = [(key, str(value).lower() if isinstance(value, bool) else str(value)) for key, value in conf.items()]
    handler = signal.getsignal(signal.SIGINT)
    earlier_children = child_ids()
    try:
        SparkContext.getOrCreate(SparkConf().setAll(pairs))
    except (KeyboardInterrupt, SystemExit):
        if SparkContext._gateway is None:
            end_children(but=earlier_children)
        raise
    finally:
        if handler is not None and signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def spark_errors() -> Iterator[None]:
    """Turn a failure within Spark into one message, without its stack traces."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = str(error)
        if raised := re.findall(r"fieldwise\.errors\.(\w+): (.*)", text):  # in a task
            name, message = raised[-1]
            is_input = issubclass(getattr(errors, name, FieldwiseError), InputError)
            raise (InputError if is_input else FieldwiseError)(message) from error
        if _STORAGE_FAILURE.search(text):
            raise StorageError(f"Spark could not reach the storage: {root_cause(error)}.") from error
        if re.search("Malformed records|INVALID_JSON_", text):
            problem = root_cause(error).partition(":")[0]  # the rest may quote a row
            raise InputError(
                f"A line of JSON is malformed or cut short ({problem}). Write one object a line."
            ) from error
        if found := _BAD_DATA.search(text):
            merging = "CANNOT_MERGE" in found[1]
            remedy = "Give each column one type in all files." if merging else "Correct the data or `source.where`."
            cause = root_cause(error) if merging else found[0][:600].rstrip(".")
            raise InputError(f"Spark cannot read the data: {cause}. {remedy}") from error
        raise FieldwiseError(
            f"Spark failed: {root_cause(error)}. Set spark.log.level under `spark.conf` for more."
        ) from error


def root_cause(error: Exception) -> str:
    causes = re.findall(r"^(?:Caused by: |: )?(?:[\w$]+\.)*([\w$]+(?:Error|Exception): .*)", str(error), re.MULTILINE)
    return str(causes[-1] if causes else first_line(error))[:600].rstrip(".")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def hadoop_path(location: str) -> str:
    """A location as Hadoop's file systems name it."""
    return re.sub("^s3://", "s3a://", location) if "://" in location else f"file://{location}"


def literal_path(location: str) -> str:
    """For Spark's readers, which would take some characters for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", hadoop_path(location))


def quoted(name: str) -> str:
    """Any text as one SQL identifier."""
    return "`{}`".format(name.replace("`", "``"))
