"""Run a job as a command: its result on standard output, all else on standard error, and its exit code."""

import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from fieldwise.errors import FieldwiseError, GateError, InputError

_PACKAGES = ("fieldwise", "pipelines", "encoders", "training", "expectations", "jobs")
_SPARK = ("pyspark", "py4j", "delta", "deltalake", "great_expectations", "pandas", "jinja2", "plotly")
_EXTRA_WITH = dict.fromkeys(_SPARK, "spark")
_EXTRA_WITH |= dict.fromkeys(("torch", "onnx", "onnxscript", "numba", "scipy", "tensorboardX"), "train")


def execute(name: str, config: str, overrides: Sequence[str] | None, as_json: bool, **arguments: Any) -> None:
    # Java, Horovod and Petastorm all print to standard output, so the real one is set aside for the result.
    stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    log_progress()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so that attempts are removed
    job = import_module(f"jobs.{name}")
    try:
        result = _run(job, config, overrides or (), arguments)
    except FieldwiseError as error:
        print(f"Error: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps(error.to_report()), file=stdout, flush=True)
        sys.exit(error.exit_code)
    if result is not None:  # only rank 0 has one
        print(json.dumps(result, allow_nan=False) if as_json else job.describe(result), file=stdout, flush=True)
        sys.exit(exit_code(result))


def exit_code(result: dict[str, Any]) -> int:
    return GateError.exit_code if result.get("passed") is False else 0


def _run(job: Any, config: str, overrides: Sequence[str], arguments: dict[str, Any]) -> dict[str, Any] | None:
    from fieldwise.config import load_config
    from jobs.workspace import Workspace

    # A user's own encoder or backbone may lie beside the config, or in the working folder.
    sys.path += [os.path.dirname(os.path.abspath(config)), os.getcwd()]
    try:
        with Workspace(load_config(config, overrides)) as workspace:
            return job.run(workspace, **arguments)
    except OSError as error:
        raise FieldwiseError(str(error)) from error
    except ModuleNotFoundError as error:
        if extra := _EXTRA_WITH.get(str(error.name)):
            raise InputError(f"This job needs {error.name}. Install Fieldwise with its `{extra}` extra.") from None
        raise


def log_progress() -> None:
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False
