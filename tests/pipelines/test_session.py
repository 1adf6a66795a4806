"""Whose Spark session a job uses, and which of Spark's failures a retry may cure."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from benchmarks.synthetic import click_log
from fieldwise.config.settings import SparkSettings
from fieldwise.errors import DamagedError, FieldwiseError, InputError, StorageError
from pipelines.sources.csv_escapes import EscapeError
from pipelines.spark.errors import spark_errors
from pipelines.spark.session import spark_session
from pipelines.spark.settings import change_setting
from tests.helpers import ROOT, run_job, write_config


def test_a_job_in_another_thread_leaves_the_session_of_the_process_running(spark, tmp_path):
    config = write_config(tmp_path, source=click_log(300, numeric=2), label="clicked", numeric=["n?"])

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run_job, "stats", config).result()

    assert spark.range(3).count() == 3


@pytest.mark.parametrize(("kind", "exit_code"), [(StorageError, 1), (DamagedError, 2), (EscapeError, 2)])
def test_an_error_in_a_task_keeps_its_exit_code_and_its_message(spark, kind, exit_code):
    def fail(batches):
        raise kind("Cannot read part-0: Please reduce your request rate (SlowDown).")

    with pytest.raises(FieldwiseError) as failure, spark_errors():
        spark.range(1, numPartitions=1).mapInArrow(fail, "id long").collect()

    assert str(failure.value) == "Cannot read part-0: Please reduce your request rate (SlowDown)."
    assert failure.value.exit_code == exit_code


def state_of(spark):
    """What a job could leave behind in a session."""
    context = spark.sparkContext
    properties = ("spark.job.description", "spark.jobGroup.id", "spark.job.tags", "spark.scheduler.pool")
    return set(spark.conf.getAll.items()) | {(name, context.getLocalProperty(name)) for name in properties}


@pytest.fixture
def callers_session(spark):
    """A session of its own, with a job description, in which no other test has changed a setting."""
    spark.sparkContext.setJobDescription("the caller's")
    session = spark.newSession()
    session.sql("SELECT 1")  # at a session's first query, Delta's extension sets what it needs
    yield session
    spark.sparkContext.setJobDescription(None)
    SparkSession(spark.sparkContext, spark._jsparkSession)  # makes the tests' session the active one again


def test_a_job_leaves_the_callers_session_as_it_found_it(callers_session, tmp_path):
    """Spark reads times in nanoseconds only under a setting. The condition on `y` makes Spark read them."""
    rows = pa.table({"x": [1.0, 3.0], "y": [0, 1], "at": np.array(["2026-01-01", "2026-01-02"], "M8[ns]")})
    pq.write_table(rows, tmp_path / "a.parquet")
    split = {"time": "at", "valid_from": "2026-01-03"}
    config = write_config(tmp_path, source={"path": "a.parquet", "where": "y >= 0"}, split=split)
    before = state_of(callers_session)

    assert run_job("stats", config, spark=callers_session)["rows"] == 2
    assert state_of(callers_session) == before

    with pytest.raises(InputError, match="DIVIDE_BY_ZERO"):
        run_job("stats", config, "source.where=x / y > 0", spark=callers_session)
    assert state_of(callers_session) == before


def test_a_setting_lasts_until_the_last_job_on_its_session_ends(callers_session):
    key = "spark.sql.shuffle.partitions"
    callers_session.conf.set(key, "3")

    with ExitStack() as later_job:
        with spark_session(SparkSettings(), given=callers_session):
            change_setting(callers_session, key, "4")
            later_job.enter_context(spark_session(SparkSettings(), given=callers_session))
            change_setting(callers_session, key, "5")
        assert callers_session.conf.get(key) == "5"

    assert callers_session.conf.get(key) == "3"


START_AND_STOP = """
import logging, os, signal, sys
from fieldwise.config.settings import SparkSettings
from pipelines.spark.session import running_session, spark_session

def state():
    loggers = logging.root.manager.loggerDict
    disabled = [name for name, logger in loggers.items() if getattr(logger, "disabled", False)]
    return dict(os.environ), list(sys.path), signal.getsignal(signal.SIGINT), disabled

before = state()
with spark_session(SparkSettings(master="local[1]")) as spark:
    assert spark.sparkContext.pythonExec == sys.executable
    assert os.environ.get("PYSPARK_PYTHON") == before[0].get("PYSPARK_PYTHON")
assert running_session() is None
assert state() == before
"""


@pytest.mark.slow
def test_a_session_that_a_job_starts_leaves_the_process_as_it_was():
    done = subprocess.run([sys.executable, "-c", START_AND_STOP], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_a_malformed_line_of_json_is_told_by_its_error_class(spark, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1, "y": 0, "split": "train"}\n{"x": 2, "y"\n')

    with pytest.raises(InputError, match="malformed or cut short"):
        run_job("stats", write_config(tmp_path, source="a.jsonl"))
