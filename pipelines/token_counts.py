"""Count the tokens of many columns exactly, and bring only the frequent ones to the driver.

Tasks send records of a column's number (`field`), a token and its count. The empty token counts the missing values.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from fieldwise.data.kinds.categorical.counting import TOKEN_COUNTS, count_tokens
from pipelines.spark.gather import gather
from pipelines.spark.scan import Batches, Table

TOKEN_RECORDS = pa.schema([("field", pa.int32()), ("token", pa.string()), ("count", pa.int64())])


def count_values(table: Table, columns: Sequence[str], numeric: Collection[str], limit: int) -> list[pa.Table]:
    """Return the `limit` most frequent tokens of each column, over all rows."""

    def count(_task: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            for number, name in enumerate(columns):
                yield token_batch(number, count_tokens(block[name], name))

    records = table.scan(columns, numeric).map(count, TOKEN_RECORDS)
    return frequent_tokens(records, len(columns), min_count=1, limit=limit)


def token_batch(number: int, counts: pa.Table) -> pa.RecordBatch:
    """Turn one column's `TOKEN_COUNTS` into `TOKEN_RECORDS`."""
    columns = {
        "field": np.full(len(counts), number, np.int32),
        "token": counts["token"].combine_chunks(),
        "count": counts["count"].combine_chunks(),
    }
    return pa.record_batch(columns).cast(TOKEN_RECORDS)


def token_totals(records: DataFrame) -> DataFrame:
    """Add up the counts of each column's tokens."""
    return records.groupBy("field", "token").agg(F.sum("count").alias("count"))


def frequent_tokens(records: DataFrame, columns: int, min_count: int, limit: int) -> list[pa.Table]:
    """Return `TOKEN_COUNTS` for each of the columns 0, 1, ...: its missing values and its most frequent tokens.

    Spark drops the others, so that the driver never sees a column's long tail.
    """
    if not columns:
        return []
    is_missing = F.col("token") == ""
    missing_first = Window.partitionBy("field").orderBy(is_missing.desc(), F.desc("count"), "token")
    kept = (
        token_totals(records)
        .where(is_missing | (F.col("count") >= min_count))
        .withColumn("rank", F.row_number().over(missing_first))
        .where(F.col("rank") <= limit + 1)  # one more, for the missing values
        .drop("rank")
    )
    counts = gather(kept, ["field", "token"], large_column="token")
    counts = counts.cast(pa.schema([("field", pa.int32()), *TOKEN_COUNTS])).sort_by("field")
    bounds = np.searchsorted(counts["field"].to_numpy(), np.arange(columns + 1))
    return [counts.slice(start, stop - start).drop_columns("field") for start, stop in pairwise(bounds)]
