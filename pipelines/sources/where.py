"""`source.where`, a SQL condition that Spark evaluates for every format."""

import re

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from fieldwise.errors import InputError
from pipelines.spark.errors import first_line
from pipelines.spark.plans import JavaObject, condition_of
from pipelines.spark.scan import spark_schema

_CLOCK_FUNCTION = re.compile(r"(?i)\b(current_timestamp|localtimestamp|current_time)\b|\b(now|unix_timestamp)\( *\)")
_SUBQUERY = re.compile(r"(scalar-subquery|list|exists)#\d")  # as Spark prints one within a condition


def filter_rows(rows: DataFrame, where: str) -> DataFrame:
    """Apply the condition. Refuse one that is invalid, or that could keep other rows the next time."""
    try:
        filtered = rows.where(where)
    except AnalysisException as error:
        raise InputError(f"`source.where` is no valid SQL condition on the source: {first_line(error)}") from None
    if problem := _why_not_repeatable(where, condition_of(filtered)):
        raise InputError(f"Every stage must read the same rows, but `source.where` {problem}")
    return filtered


def filtered_columns(filtered: DataFrame) -> list[str]:
    """Return the columns that the condition reads, for a result of `filter_rows`."""
    references = condition_of(filtered).references().toSeq()
    names = {references.apply(index).name().lower() for index in range(references.size())}
    return [name for name in filtered.columns if name.lower() in names]


def columns_in_condition(spark: SparkSession, schema: pa.Schema, where: str) -> list[str]:
    """Check a condition against a schema, and return the columns that it reads. No row is read."""
    no_rows = spark.createDataFrame([], spark_schema(schema))
    return filtered_columns(filter_rows(no_rows, where))


def _why_not_repeatable(where: str, condition: JavaObject) -> str | None:
    if not condition.deterministic():
        return "is random. Sample by a hash instead, such as pmod(hash(request_id), 10) = 0."
    if _CLOCK_FUNCTION.search(where):
        return "reads the clock. Use current_date(), or pass the time with --set."
    if _SUBQUERY.search(condition.toString()):
        return "reads another table, whose version is not pinned. Join it into the source beforehand."
    return None
