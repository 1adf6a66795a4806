"""`source.where`, which Spark evaluates for every format."""

import re
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from fieldwise.errors import InputError
from pipelines.spark.scan import spark_schema
from pipelines.spark.session import first_line


def filter_rows(rows: DataFrame, where: str) -> DataFrame:
    try:
        rows = rows.where(where)
    except AnalysisException as error:
        raise InputError(f"`source.where` is no valid SQL condition on the source: {first_line(error)}") from None
    condition = _condition(rows)
    if not condition.deterministic():
        problem = "is random. Sample by a hash instead, such as pmod(hash(request_id), 10) = 0."
    elif re.search(r"(?i)\b(current_timestamp|localtimestamp|current_time)\b|\b(now|unix_timestamp)\( *\)", where):
        problem = "reads the clock. Use current_date(), or pass the time with --set."
    elif re.search(r"(scalar-subquery|list|exists)#\d", condition.toString()):
        problem = "reads another table, whose version is not pinned. Join it into the source beforehand."
    else:
        return rows
    raise InputError(f"Every stage must read the same rows, but `source.where` {problem}")


def tested_columns(filtered: DataFrame) -> list[str]:
    """Those that the condition reads, for a result of `filter_rows`."""
    references = _condition(filtered).references().toSeq()
    names = {references.apply(index).name().lower() for index in range(references.size())}
    return [name for name in filtered.columns if name.lower() in names]


def tested_columns_of(spark: SparkSession, schema: pa.Schema, where: str) -> list[str]:
    """Checks the condition too. No row is read."""
    return tested_columns(filter_rows(spark.createDataFrame([], spark_schema(schema)), where))


def analyzed_plan(rows: DataFrame) -> Any:
    return rows._jdf.queryExecution().analyzed()


def _condition(filtered: DataFrame) -> Any:
    plan = analyzed_plan(filtered)
    while plan.nodeName() != "Filter":
        plan = plan.child()
    return plan.condition()
