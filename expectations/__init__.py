"""Verdicts, by Great Expectations suites on tables of one line a field."""

import os
import sys
from contextlib import redirect_stderr, suppress
from importlib import import_module
from io import StringIO

# Great Expectations reports usage to its makers unless this is set.
os.environ["GX_ANALYTICS_ENABLED"] = "false"

# It also tries to import Spark Connect. Under `python -c`, pyspark takes a missing dependency of that for one of its
# own doctests, and ends the process with exit code 0. This makes it the ImportError that it is anywhere else.
with suppress(ImportError, SystemExit), redirect_stderr(StringIO()):
    import_module("pyspark.sql.connect")
sys.modules.setdefault("pyspark.sql.connect", None)  # type: ignore[arg-type]
