import os

import pytest
import torch

from benchmarks.local_shards import write_local_shards
from benchmarks.synthetic import click_log
from fieldwise.config.settings import SparkSettings
from tests.helpers import QUICK_JAVA, by_split

# For every Spark that a test starts. On jobs this small, Java's optimiser and class checks only cost time.
os.environ["SPARK_SUBMIT_OPTS"] = QUICK_JAVA
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pipelines.spark.session import start_spark

    conf = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    session = start_spark(SparkSettings(master="local[2]", conf=conf))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def small_shards(tmp_path_factory):
    """Synthetic shards in several row groups, written without Spark."""
    splits = by_split(click_log(3000, numeric=6, categorical=2))
    return write_local_shards(str(tmp_path_factory.mktemp("shards")), splits, "clicked", ["n*"], ["c?"], group_rows=250)


@pytest.fixture
def real_data():
    if not os.environ.get("FIELDWISE_DATA"):
        pytest.skip("FIELDWISE_DATA does not name the folder of real tables")
