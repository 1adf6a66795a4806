"""Load Great Expectations without side effects on the process that hosts Fieldwise."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, suppress
from importlib import import_module
from io import StringIO

from fieldwise.host import environment_variables

_SPARK_CONNECT = "pyspark.sql.connect"


def import_great_expectations() -> None:
    with without_analytics(), _hiding_unusable_spark_connect():
        import_module("great_expectations")


def without_analytics() -> AbstractContextManager[None]:
    """Keep Great Expectations from reporting usage to its makers."""
    return environment_variables({"GX_ANALYTICS_ENABLED": "false"})


@contextmanager
def _hiding_unusable_spark_connect() -> Iterator[None]:
    """If Spark Connect lacks a dependency, make importing it a plain ImportError within the block.

    Great Expectations tries that import. Under `python -c`, pyspark believes that it is running its doctests, and
    answers a missing dependency by ending the process with exit code 0.
    """
    with suppress(ImportError, SystemExit), redirect_stderr(StringIO()):
        import_module(_SPARK_CONNECT)
    if _SPARK_CONNECT in sys.modules:
        yield
        return
    sys.modules[_SPARK_CONNECT] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_SPARK_CONNECT]
