"""Whose Spark session a job uses, and which of Spark's failures a retry may cure."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.synthetic import click_log
from fieldwise.errors import DamagedError, FieldwiseError, StorageError
from pipelines.spark.session import spark_errors
from tests.helpers import run_job, write_config


def test_a_job_in_another_thread_leaves_the_session_of_the_process_running(spark, tmp_path):
    config = write_config(tmp_path, source=click_log(300, numeric=2), label="clicked", numeric=["n?"])

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run_job, "stats", config).result()

    assert spark.range(3).count() == 3


@pytest.mark.parametrize(("kind", "exit_code"), [(StorageError, 1), (DamagedError, 2)])
def test_an_error_in_a_task_keeps_its_exit_code_and_its_message(spark, kind, exit_code):
    def fail(batches):
        raise kind("Cannot read part-0: Please reduce your request rate (SlowDown).")

    with pytest.raises(FieldwiseError) as failure, spark_errors():
        spark.range(1, numPartitions=1).mapInArrow(fail, "id long").collect()

    assert str(failure.value) == "Cannot read part-0: Please reduce your request rate (SlowDown)."
    assert failure.value.exit_code == exit_code
