"""Bring a result of any size to the driver.

Spark fails a job whose results exceed `spark.driver.maxResultSize`, and a caller's session keeps its own setting. So a
large result is computed once, and then fetched in parts.
"""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

MAX_PART_BYTES = 256 << 20
_SMALL_COLUMNS_BYTES = 32  # an allowance for the few numbers that a row holds beside its large column
_SAFETY_FACTOR = 4  # leaves room for uneven parts, and for Spark's own framing
_BYTES_PER_UNIT = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "p": 1 << 50}


def result_budget(spark: SparkSession) -> int:
    """Return how many bytes one Spark job may safely bring to the driver."""
    limit = _parse_bytes(str(spark.conf.get("spark.driver.maxResultSize", "1g")))
    if not limit:  # to Spark, 0 means that there is no limit
        return MAX_PART_BYTES
    return min(limit // _SAFETY_FACTOR, MAX_PART_BYTES)


def gather(rows: DataFrame, key: Sequence[str], large_column: str) -> pa.Table:
    """Fetch all rows, in any order.

    The columns of `key` tell the rows apart. `large_column` holds the text or bytes that make up most of their size.
    """
    rows = rows.persist(StorageLevel.DISK_ONLY)
    try:
        row_bytes = F.octet_length(large_column) + _SMALL_COLUMNS_BYTES
        total_bytes = rows.agg(F.sum(row_bytes)).collect()[0][0] or 1
        part_count = math.ceil(total_bytes / result_budget(rows.sparkSession))
        part_of_row = F.pmod(F.xxhash64(*key), F.lit(part_count))
        return pa.concat_tables(rows.where(part_of_row == part).toArrow() for part in range(part_count))
    finally:
        rows.unpersist()


def _parse_bytes(size: str) -> int | None:
    """Read a size as Spark's settings spell it, such as "512m" or "1GB"."""
    match = re.fullmatch(r"(?P<number>\d+)(?P<unit>[kmgtp]?)b?", size.strip().lower())
    if match is None:
        return None
    return int(match["number"]) * _BYTES_PER_UNIT[match["unit"]]
