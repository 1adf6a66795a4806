"""The example DAG and CronJob, each before its own ecosystem's judge."""

import json
import os
import subprocess

import kubernetes_validate
import pytest
from ruamel.yaml import YAML
from typer.main import get_command

from jobs.cli.app import app
from tests.helpers import BIN, ROOT, write_config

AIRFLOW = ROOT / ".venv/airflow/bin/python"
LOAD_AND_CALL = """
import json, sys, types
import pendulum
from airflow.dag_processing.dagbag import DagBag

bag, raised = DagBag(sys.argv[1]), []
assert not bag.import_errors, bag.import_errors
for year in (2999, 2020):
    try:
        run = types.SimpleNamespace(logical_date=pendulum.datetime(year, 1, 2, 3))
        bag.dags["fieldwise_nightly"].get_task("retrain").python_callable(run)
    except BaseException as error:
        raised.append([type(error).__name__, str(error)])
print(json.dumps(raised))
"""


@pytest.mark.slow
def test_airflow_loads_the_dag_which_retries_late_data_and_not_bad_input(tmp_path):
    config = write_config(tmp_path, split={}, window={"time": "ts", "days": 3})
    own = {"AIRFLOW_HOME": str(tmp_path), "FIELDWISE_CONFIG": str(config), "PATH": f"{BIN}:{os.environ['PATH']}"}

    printed = subprocess.check_output(
        [AIRFLOW, "-c", LOAD_AND_CALL, ROOT / "conf/airflow_dag.py"], env=os.environ | own
    )

    late, bad = json.loads(printed.splitlines()[-1])
    assert (late[0], bad[0]) == ("RuntimeError", "AirflowFailException")
    assert "2999-01-01 has not begun" in late[1]
    assert "no data at" in bad[1]


def test_the_cronjob_fits_the_kubernetes_schema_and_its_command_parses():
    job = YAML(typ="safe").load(ROOT / "conf/cronjob.yml")
    _, name, *words = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"]

    kubernetes_validate.validate(job, "1.33", strict=True)

    assert get_command(app).commands[name].make_context(name, words).params["result"].startswith("s3://")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job | {"spec": job["spec"] | {"timezone": "UTC"}}, "1.33", strict=True)
