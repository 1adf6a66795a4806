"""A process that trains or times cells one after another, so that one which dies takes no other with it.

It reads a request a line from standard input, and answers each with a line: its error, or null.
"""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

from fieldwise.errors import FieldwiseError
from training.comparison.cell import train_cell
from training.comparison.costs import measure_costs
from training.runs import Run


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print to standard output
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    while True:
        print(json.dumps(_serve(json.loads(requests.get()))), file=answers, flush=True)


def _listen(requests: "SimpleQueue[str]") -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the parent has finished, or was killed


def _serve(request: dict[str, Any]) -> str | None:
    try:
        if "train" in request:
            train_cell(Run.from_json(request["train"]))
        else:
            measure_costs({label: Run.from_json(run) for label, run in request["time"].items()}, request["rows"])
    except Exception as error:
        return str(FieldwiseError.of(error, "The run failed."))
    return None


if __name__ == "__main__":
    main()
