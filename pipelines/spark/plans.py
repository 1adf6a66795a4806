"""Look into a DataFrame's query plan. pyspark has no public way to do so, and these return Spark's Java objects."""

from typing import Any

from pyspark.sql import DataFrame

JavaObject = Any


def relation_of(rows: DataFrame) -> JavaObject:
    """Return the `HadoopFsRelation` that stands for the files behind a DataFrame."""
    return _analyzed_plan(rows).collectLeaves().head().relation()


def condition_of(filtered: DataFrame) -> JavaObject:
    """Return the `Expression` of the last `where` that was applied to a DataFrame."""
    plan = _analyzed_plan(filtered)
    while plan.nodeName() != "Filter":
        plan = plan.child()
    return plan.condition()


def _analyzed_plan(rows: DataFrame) -> JavaObject:
    return rows._jdf.queryExecution().analyzed()
