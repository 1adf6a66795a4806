"""Run a command in its own process: the result goes to standard output, and everything else to standard error."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from fieldwise.errors import ErrorReport, FieldwiseError, InputError, as_fieldwise_error
from fieldwise.host import claim_process
from fieldwise.ranks import is_main_rank
from fieldwise.store import storage
from fieldwise.store.s3 import without_instance_metadata
from jobs.cli.exit_codes import ExitCode, exit_code_of
from jobs.cli.signals import SignalWatch
from jobs.command_names import Command
from jobs.logs import log_progress

if TYPE_CHECKING:
    from fieldwise.store.records import Record

_UNFINISHED = ErrorReport("The job has not ended, or it was killed.", ExitCode.FAILURE)
# The modules that each of the package's extras installs.
_EXTRAS = {
    "spark": {"pyspark", "py4j", "delta", "great_expectations", "pandas", "jinja2", "chardet", "clevercsv", "plotly"},
    "train": {"torch", "onnx", "onnxscript", "numba", "scipy", "tensorboardX", "loky", "safetensors"},
}


@without_instance_metadata()
def execute(command: Command, work: Callable[[], "Record | None"], as_json: bool, result_file: str | None) -> None:
    """Call `work`, report its result or its error, and exit with the code for that."""
    claim_process()
    stdout = _set_stdout_aside()
    log_progress()
    signals = SignalWatch()
    try:
        # An earlier success in the file must not outlive a job that is killed.
        _write_result_file(result_file, _UNFINISHED.to_document())
        result = work()
        if result is None:  # of several ranks, only rank 0 has a result
            return
        document = result.to_document()
        exit_code = exit_code_of(result)
        _write_result_file(result_file, {**document, "exit_code": exit_code})
    except (Exception, KeyboardInterrupt) as error:
        report = _announce_failure(error, signals)
        if as_json:
            print(json.dumps(report.to_document()), file=stdout, flush=True)
        with suppress(FieldwiseError):
            _write_result_file(result_file, report.to_document())
        sys.exit(report.exit_code)
    text = json.dumps(document, allow_nan=False) if as_json else command.load().describe(result)
    print(text, file=stdout, flush=True)
    sys.exit(exit_code)


def _set_stdout_aside() -> TextIO:
    """Return the real standard output, and send whatever else is printed to standard error.

    Java, Horovod and Petastorm all print to standard output, which would spoil the JSON.
    """
    stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")  # a field's name may not fit the locale
    os.dup2(2, 1)
    return stdout


def _announce_failure(error: BaseException, signals: SignalWatch) -> ErrorReport:
    """Print one message on standard error, and return the report."""
    if signals.received:  # libraries turn an interruption into errors of any kind
        return signals.announce()
    if not isinstance(error, Exception):
        raise error
    report = _explain(error).report()
    print(f"Error: {report.error}", file=sys.stderr)
    return report


def _explain(error: Exception) -> FieldwiseError:
    if isinstance(error, ModuleNotFoundError):
        package = str(error.name).partition(".")[0]
        for extra, packages in _EXTRAS.items():
            if package in packages:
                return InputError(f"This job needs {error.name}. Install Fieldwise with its `{extra}` extra.")
    return as_fieldwise_error(error, "Fieldwise did not foresee this.")


def _write_result_file(location: str | None, document: Mapping[str, Any]) -> None:
    if location and is_main_rank():
        storage.write_bytes(storage.absolute(location), storage.to_json(document))
