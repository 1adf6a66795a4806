import pytest

from benchmarks.synthetic import click_log
from fieldwise.shards.table import Shards
from tests.helpers import run_job, write_config


@pytest.fixture(scope="session")
def small_shards(spark, tmp_path_factory):
    """Jobs get synthetic shards as Spark writes them, with their sample and their gates' verdicts."""
    rows = click_log(3000, numeric=6, categorical=2)
    roles = {"label": "clicked", "key": ["request_id"], "numeric": ["n*"], "categorical": ["c?"]}
    config = write_config(tmp_path_factory.mktemp("shards"), source=rows, **roles)
    return Shards.open(run_job("shards", config)["table"])
