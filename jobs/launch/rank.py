"""The process of one rank that `jobs.launch.local` started."""

import json
import os
import sys
import threading
import time
from pathlib import Path

from fieldwise import storage
from fieldwise.errors import FieldwiseError
from jobs.console import log_progress
from training.engines import start_engine
from training.runs import Run, train_rank


def main(scratch: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_progress()
    try:
        run = Run.from_json(json.loads((scratch / "job.json").read_text()))
        engine = start_engine(run.train)
        train_rank(run, engine)
        engine.close()
    except Exception as error:
        report = FieldwiseError.of(error, "A rank failed.").to_report()
        storage.write_bytes(f"{scratch}/failure-{time.time_ns()}", json.dumps(report).encode())
        os._exit(1)  # an orderly exit would wait for the other ranks


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
