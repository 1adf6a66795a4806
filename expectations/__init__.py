"""Verdicts, by Great Expectations suites on tables of one line a field."""

import os

# Great Expectations reports usage to its makers unless this is set.
os.environ["GX_ANALYTICS_ENABLED"] = "false"
