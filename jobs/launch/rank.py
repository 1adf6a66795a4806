"""The process of one rank, whether this machine or Spark started it, and how its failure reaches the job."""

import json
import os
import sys
import threading
import time
from pathlib import Path

from fieldwise.errors import ErrorReport, FieldwiseError, as_fieldwise_error
from fieldwise.host import claim_process
from fieldwise.store import storage
from jobs.launch.run_encoding import decode_run
from jobs.logs import log_progress
from training.engines import start_engine
from training.loop.watchdog import Watchdog
from training.runs import train_rank

JOIN_SECONDS = 300  # ranks start together, so one that has not come by then never will
RUN_FILE = "run.json"
FAILURE_PREFIX = "failure-"
STOPPED_EARLY = "A rank stopped early. If the lines above show a timeout, it passed `train.stall_seconds`."


def run_rank(run_json: str, failure_folder: str) -> None:
    """Train as one rank. After an error, write a report into `failure_folder` and end the process."""
    claim_process()
    log_progress()
    try:
        run = decode_run(run_json)
        with Watchdog(JOIN_SECONDS):
            engine = start_engine(run.train)
        train_rank(run, engine)
        with Watchdog(run.train.stall_seconds):
            engine.close()
    except Exception as error:
        try:
            _report_failure(as_fieldwise_error(error, "A rank failed."), failure_folder)
        finally:
            os._exit(1)  # an orderly exit would wait for the other ranks


def _report_failure(error: FieldwiseError, folder: str) -> None:
    content = json.dumps(error.report().to_document()).encode()
    try:
        storage.write_bytes(f"{folder}/{FAILURE_PREFIX}{time.time_ns()}", content)
    except (OSError, FieldwiseError):
        print(error, file=sys.stderr, flush=True)


def reported_failure(folder: str) -> FieldwiseError | None:
    """Return the earliest failure that a rank reported. The later ones follow from its broken connections."""
    for name in storage.children(folder):
        if name.startswith(FAILURE_PREFIX):
            document = json.loads(storage.read_bytes(f"{folder}/{name}"))
            return ErrorReport.from_document(document).to_error()
    return None


def _exit_with_parent() -> None:
    """The parent never writes to this process's standard input, so the read returns only when the parent is gone."""
    os.read(0, 1)
    os._exit(1)


def main(folder: str) -> None:
    """Run as a rank on this machine. `folder` holds the run, and takes the report of a failure."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    run_rank(Path(folder, RUN_FILE).read_text(encoding="utf-8"), folder)


if __name__ == "__main__":
    main(sys.argv[1])
