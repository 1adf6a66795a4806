"""The process of one rank that `jobs.launch.local` started."""

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from fieldwise import storage
from fieldwise.errors import FieldwiseError
from fieldwise.settings import ModelSettings, TrainSettings
from fieldwise.shards import Shards
from jobs.console import log_progress
from training.engines import start_engine
from training.runs import train_rank


def main(scratch: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_progress()
    job = json.loads((scratch / "job.json").read_text())
    model, train = ModelSettings.model_validate(job["model"]), TrainSettings.model_validate(job["train"])
    try:
        engine = start_engine(train)
        train_rank(job["output"], Shards.open(job["shards"]), model, train, engine)
        engine.close()
    except Exception as error:
        cause = str(error) if isinstance(error, OSError) else f"A rank failed.\n{traceback.format_exc()}"
        report = (error if isinstance(error, FieldwiseError) else FieldwiseError(cause)).to_report()
        storage.write_bytes(f"{scratch}/failure-{time.time_ns()}", json.dumps(report).encode())
        os._exit(1)  # an orderly exit would wait for the other ranks


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
