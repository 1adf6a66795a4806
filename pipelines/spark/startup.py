"""The configuration and the environment variables with which a new Spark session starts."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldwise.config.settings import SparkSettings
from fieldwise.store import s3
from pipelines.spark.jars import delta_jars, find_java, s3_jars

_COMMON_CONF = {
    "spark.app.name": "fieldwise",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    # By default glibc hands each large numpy buffer back to the kernel, and page faults then double a task's time.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_LOCAL_CONF = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.executorEnv.PYTHONSAFEPATH": "1",  # a `pipelines` folder in the working directory must not hide ours
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(os.cpu_count()),
    "spark.databricks.delta.snapshotPartitions": "1",
}
# These settings are lists, to which a user's value is appended so that Delta's jars and extension stay.
_LIST_SEPARATORS = {"spark.jars": ",", "spark.sql.extensions": ",", "spark.driver.extraClassPath": os.pathsep}


@dataclass(frozen=True)
class Startup:
    """What Spark is given when it starts."""

    conf: dict[str, str]
    environment: dict[str, str]  # Spark reads these variables only while it starts


def plan_startup(settings: SparkSettings, uses_s3: bool) -> Startup:
    """Combine Fieldwise's defaults with the user's settings, and fetch any jar that is missing."""
    conf: dict[str, Any] = dict(_COMMON_CONF)
    environment = {}
    if uses_s3:
        conf.update(s3.spark_conf())
    conf[f"spark.executorEnv.{s3.NO_METADATA}"] = os.environ.get(s3.NO_METADATA, "true")

    if not _is_under_spark_submit():
        find_java()
        master = settings.master or str(settings.conf.get("spark.master", "local[*]"))
        conf["spark.master"] = master
        quiet_logging = Path(__file__).with_name("log4j2.properties").as_uri()
        conf["spark.driver.defaultJavaOptions"] = f"-Dlog4j.configurationFile={quiet_logging}"
        if master.startswith("local"):
            conf.update(_LOCAL_CONF)
            environment = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
            if uses_s3:
                # They go on the class path, since `spark.jars` would copy their 600 MB at every start.
                conf["spark.driver.extraClassPath"] = os.pathsep.join(s3_jars())
        conf["spark.jars"] = ",".join(delta_jars())

    for key, value in settings.conf.items():
        if key in _LIST_SEPARATORS and key in conf:
            conf[key] = f"{conf[key]}{_LIST_SEPARATORS[key]}{value}"
        else:
            conf[key] = value
    return Startup({key: _as_spark_text(value) for key, value in conf.items()}, environment)


def _is_under_spark_submit() -> bool:
    """Whether `spark-submit` has already started Java. That command then chooses the master and the jars."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _as_spark_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
