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
_OTHER_BYTES = 32  # a row's few numbers


def result_budget(spark: SparkSession) -> int:
    """The bytes that one job may bring to the driver, with room for uneven parts and for Spark's own framing."""
    setting = re.fullmatch(
        r"(\d+)([kmgtp]?)b?", str(spark.conf.get("spark.driver.maxResultSize", "1g")).strip().lower()
    )
    limit = int(setting[1]) * 1024 ** " kmgtp".index(setting[2] or " ") if setting else 0
    return min(limit // 4, MAX_PART_BYTES) if limit else MAX_PART_BYTES  # 0 means no limit


def gather(rows: DataFrame, key: Sequence[str], large_column: str) -> pa.Table:
    """All rows, in any order. `key` tells them apart, and `large_column` holds the text or bytes that take the room."""
    rows = rows.persist(StorageLevel.DISK_ONLY)
    try:
        total_bytes = rows.agg(F.sum(F.octet_length(large_column) + _OTHER_BYTES)).collect()[0][0] or 1
        parts = math.ceil(total_bytes / result_budget(rows.sparkSession))
        part_of_row = F.pmod(F.xxhash64(*key), F.lit(parts))
        return pa.concat_tables(rows.where(part_of_row == part).toArrow() for part in range(parts))
    finally:
        rows.unpersist()
