"""The nightly run as an Airflow DAG. `fieldwise` must be on the worker's PATH."""

import json
import os
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

CONFIG = os.environ.get("FIELDWISE_CONFIG", "/etc/fieldwise/nightly.yaml")
ZONE = "America/New_York"  # as in the config's `window`


@task(retries=12, retry_delay=timedelta(minutes=30), execution_timeout=timedelta(hours=8))
def retrain(dag_run):
    day = pendulum.instance(dag_run.logical_date or dag_run.run_after).in_timezone(ZONE).to_date_string()
    with tempfile.TemporaryDirectory() as folder:
        # The file is the answer, so this still holds with a launcher in front that hides the exit code.
        file = Path(folder, "result.json")
        subprocess.run(["fieldwise", "run", CONFIG, "--date", day, "--result", file])
        result = json.loads(file.read_text())
    if code := result["exit_code"]:
        needs_a_person = code in (2, 4)
        raise (AirflowFailException if needs_a_person else RuntimeError)(result.get("error") or result["causes"])
    return result["bundle"]


@dag(schedule="0 4 * * *", start_date=pendulum.datetime(2026, 1, 1, tz=ZONE), catchup=False, max_active_runs=1)
def fieldwise_nightly():
    retrain()


fieldwise_nightly()
