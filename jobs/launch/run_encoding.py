"""Send a training run to another process as text. Only decoding loads torch."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from training.runs import Run


def encode_run(run: "Run") -> str:
    return json.dumps(run.to_plan().to_document())


def decode_run(run_json: str) -> "Run":
    """Rebuild the run, which opens its shards."""
    from training.runs import Run, SerializedRun

    return Run.from_plan(SerializedRun.model_validate(json.loads(run_json)))
