"""The process of one rank, whoever started it, and how its failure reaches the job."""

import json
import os
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fieldwise.errors import FieldwiseError
from fieldwise.store import storage
from jobs.cli.console import log_progress
from training.engines import start_engine
from training.loop.watchdog import Watchdog
from training.runs import Run, train_rank

JOIN_SECONDS = 300  # ranks start together, so one that has not come by then never will
STOPPED = "A rank stopped early. If the lines above show a timeout, it passed `train.stall_seconds`."


def be_rank(job: Mapping[str, Any], failures: str) -> None:
    log_progress()
    try:
        run = Run.from_json(job)
        with Watchdog(JOIN_SECONDS):
            engine = start_engine(run.train)
        train_rank(run, engine)
        with Watchdog(run.train.stall_seconds):
            engine.close()
    except Exception as error:
        report = FieldwiseError.of(error, "A rank failed.").to_report()
        try:
            storage.write_bytes(f"{failures}/failure-{time.time_ns()}", json.dumps(report).encode())
        except (OSError, FieldwiseError):
            print(report["error"], file=sys.stderr, flush=True)
        finally:
            os._exit(1)  # an orderly exit would wait for the other ranks


def reported_failure(failures: str) -> FieldwiseError | None:
    """One rank's failure breaks the others' connections, so the earliest report is the cause."""
    for name in storage.children(failures):
        if name.startswith("failure-"):
            return FieldwiseError.from_report(json.loads(storage.read_bytes(f"{failures}/{name}")))
    return None


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    be_rank(json.loads(Path(sys.argv[1], "job.json").read_text()), sys.argv[1])
