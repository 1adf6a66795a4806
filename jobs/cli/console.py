"""Run a job as a command: its result on standard output, all else on standard error, and its exit code."""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from fieldwise.errors import FieldwiseError, GateError, InputError
from fieldwise.store import storage
from fieldwise.store.s3 import without_instance_metadata
from jobs.cli.signals import SignalWatch

_UNFINISHED = FieldwiseError("The job has not ended, or it was killed.")
_PACKAGES = ("fieldwise", "pipelines", "encoders", "training", "expectations", "jobs")
_SPARK = ("pyspark", "py4j", "delta", "great_expectations", "pandas", "jinja2", "chardet", "clevercsv", "plotly")
_EXTRA_WITH = dict.fromkeys(_SPARK, "spark")
_EXTRA_WITH |= dict.fromkeys(("torch", "onnx", "onnxscript", "numba", "scipy", "tensorboardX"), "train")


@without_instance_metadata()
def execute(name: str, work: Callable[[], Any], as_json: bool, result_file: str | None) -> None:
    # Java, Horovod and Petastorm all print to standard output, so the real one is set aside for the result.
    stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")  # names may not fit the locale
    os.dup2(2, 1)
    log_progress()
    signals = SignalWatch()
    try:
        _write_result(result_file, _UNFINISHED.to_report())  # no earlier success may outlive a job that is killed
        if (result := work()) is None:  # only rank 0 has one
            return
        record = result
        if hasattr(record, "to_document"):
            result = record.to_document()
        _write_result(result_file, result | {"exit_code": exit_code(result)})
    except (Exception, KeyboardInterrupt) as error:
        report: dict[str, Any]
        if signals.received:  # whatever the libraries have made of the interruption
            report = signals.announce()
        elif isinstance(error, Exception):
            report = _explained(error).to_report()
            print(f"Error: {report['error']}", file=sys.stderr)
        else:
            raise
        if as_json:
            print(json.dumps(report), file=stdout, flush=True)
        with suppress(FieldwiseError):
            _write_result(result_file, report)
        sys.exit(report["exit_code"])
    text = json.dumps(result, allow_nan=False) if as_json else import_module(f"jobs.commands.{name}").describe(record)
    print(text, file=stdout, flush=True)
    sys.exit(exit_code(result))


def exit_code(result: dict[str, Any]) -> int:
    return GateError.exit_code if result.get("passed") is False else int(result.get("exit_code", 0))


def _explained(error: Exception) -> FieldwiseError:
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRA_WITH.get(str(error.name).partition(".")[0])):
        return InputError(f"This job needs {error.name}. Install Fieldwise with its `{extra}` extra.")
    return FieldwiseError.of(error, "Fieldwise did not foresee this.")


def _write_result(location: str | None, result: dict[str, Any]) -> None:
    if location and not _launcher_rank():
        storage.write_bytes(storage.absolute(location), storage.to_json(result))


def _launcher_rank() -> int:
    return int(os.environ.get("HOROVOD_RANK") or ("LOCAL_RANK" in os.environ and os.environ.get("RANK")) or 0)


def log_progress() -> None:
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False
