"""Spark's failures as Fieldwise's errors, each with one message and the right exit code.

Spark passes a task's failure on as the text of a stack trace, so the type of an exception and Spark's error class are
read from that text. English is matched only for the few failures that have neither.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from fieldwise.errors import FieldwiseError, InputError, StorageError
from pipelines.spark.jars import OLDEST_JAVA

SPARK_EXCEPTIONS = (PySparkException, Py4JError)
MAX_CAUSE_CHARACTERS = 600

# Error classes of Spark and Delta which mean that the data is at fault, so that a retry cannot help.
_BAD_DATA_CLASSES = (
    r"CANNOT_MERGE_\w+",
    "CANNOT_READ_FILE_FOOTER",
    r"CAST_\w+",
    "COLUMN_ALREADY_EXISTS",
    r"CONFLICTING_\w+",
    r"DELTA_DUPLICATE_\w+",
    "DIVIDE_BY_ZERO",
    r"FAILED_READ_FILE\.(CANNOT_READ_FILE_FOOTER|PARQUET_\w+|FILE_NOT_EXIST)",
    r"PARQUET_\w+",
)
_BAD_DATA = re.compile(rf"\[(?P<error_class>{'|'.join(_BAD_DATA_CLASSES)})\] .*")
_BAD_JSON = re.compile("MALFORMED_RECORD_IN_PARSING|INVALID_JSON_")

# Spark wraps these causes in the error classes above, although the data may be sound.
_STORAGE_CAUSES = (
    r"software\.amazon\.awssdk\.",
    r"org\.apache\.hadoop\.fs\.s3a\.",
    r"java\.net\.(?:Socket|Connect)",
    r"java\.[\w.]+: .*(?:Stale file handle|Input/output error|No space left on device)",  # Java drops the errno
)
_STORAGE_FAILURE = re.compile(rf"^(?:Caused by: |: )(?:{'|'.join(_STORAGE_CAUSES)})", re.MULTILINE)

_CLUSTER_UNREACHABLE = re.compile(
    "ConnectException|BindException|TimeoutException|Connection refused|masters are unresponsive|stopped SparkContext"
)
# The line that introduces an exception in a stack trace of Java or Python. The group leaves out its package.
_EXCEPTION_LINE = re.compile(r"^(?:Caused by: |: )?(?:[\w$]+\.)*([\w$]+(?:Error|Exception): .*)", re.MULTILINE)


@contextmanager
def spark_errors() -> Iterator[None]:
    """Turn a failure within Spark into one message, without its stack traces."""
    try:
        yield
    except SPARK_EXCEPTIONS as error:
        raise _job_error(error) from error


def start_error(error: Exception) -> FieldwiseError:
    """Explain why Spark did not start. A retry may help if the cluster could not be reached, and otherwise not."""
    failure = f"Spark did not start: {root_cause(error)}."
    if _CLUSTER_UNREACHABLE.search(str(error)):
        return FieldwiseError(f"{failure} Check that `spark.master` is up.")
    return InputError(f"{failure} Check `spark.master`, `spark.conf`, and that Java is {OLDEST_JAVA} or later.")


def root_cause(error: Exception) -> str:
    """Return the type and the message of the innermost exception in an error's stack trace."""
    causes: list[str] = _EXCEPTION_LINE.findall(str(error))
    return _shortened(causes[-1] if causes else first_line(error))


def first_line(error: Exception) -> str:
    """Return an error's message without the stack trace or the query plan that follows it."""
    return str(error).strip().partition("\n")[0]


def _job_error(error: Exception) -> FieldwiseError:
    trace = str(error)
    if raised_in_task := _error_raised_in_task(trace):
        return raised_in_task
    if _STORAGE_FAILURE.search(trace):
        return StorageError(f"Spark could not reach the storage: {root_cause(error)}.")
    if _BAD_JSON.search(trace):
        exception_type = root_cause(error).partition(":")[0]  # the message may quote a row
        return InputError(f"A line of JSON is malformed or cut short ({exception_type}). Write one object a line.")
    if bad_data := _BAD_DATA.search(trace):
        if bad_data["error_class"].startswith("CANNOT_MERGE"):
            cause = root_cause(error)
            remedy = "Give each column one type in all files."
        else:
            cause = _shortened(bad_data[0])
            remedy = "Correct the data or `source.where`."
        return InputError(f"Spark cannot read the data: {cause}. {remedy}")
    return FieldwiseError(f"Spark failed: {root_cause(error)}. Set spark.log.level under `spark.conf` for more.")


def _error_raised_in_task(trace: str) -> FieldwiseError | None:
    """Rebuild the last of Fieldwise's own errors in a task's stack trace, if there is one."""
    error_types = {f"{cls.__module__}.{cls.__qualname__}": cls for cls in _with_subclasses(FieldwiseError)}
    any_type = "|".join(map(re.escape, error_types))
    raised = re.findall(f"({any_type}): (.*)", trace)
    if not raised:
        return None
    type_name, message = raised[-1]
    if issubclass(error_types[type_name], InputError):
        return InputError(message)
    return FieldwiseError(message)


def _with_subclasses(base: type[FieldwiseError]) -> Iterator[type[FieldwiseError]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)


def _shortened(cause: str) -> str:
    return cause[:MAX_CAUSE_CHARACTERS].rstrip(".")
