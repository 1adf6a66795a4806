"""`source.where`, a SQL condition that Spark evaluates for every format."""

import re
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from fieldwise.errors import InputError
from pipelines.spark.errors import first_line
from pipelines.spark.plans import JavaObject, condition_of
from pipelines.spark.scan import spark_schema

_CLOCK_FUNCTION = re.compile(r"(?i)\b(current_timestamp|localtimestamp|current_time)\b|\b(now|unix_timestamp)\( *\)")
_SUBQUERY = re.compile(r"(scalar-subquery|list|exists)#\d")  # as Spark prints one within a condition
_TODAY_OR_QUOTED = re.compile(
    r"""
      '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | --[^\n]* | /\*.*?\*/  # strings, quoted names, comments
    | (?<![\w.]) (?: (?P<call> (?:current_date|curdate) \s*\(\s*\) ) | (?P<name> current_date ) (?![\w.]) )
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def with_fixed_date(where: str, moment: datetime, columns: Iterable[str]) -> str:
    """Replace `current_date` with the date of `moment`, so that a job that passes midnight keeps the same rows."""
    # Like `current_date`, the cast goes by the session's time zone.
    fixed_date = f"CAST(timestamp_seconds({int(moment.timestamp())}) AS DATE)"
    is_column = "current_date" in {name.lower() for name in columns}  # Spark prefers a column to the function

    def replacement(match: re.Match[str]) -> str:
        is_today = match["call"] or (match["name"] and not is_column)
        return fixed_date if is_today else match[0]

    return _TODAY_OR_QUOTED.sub(replacement, where)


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
