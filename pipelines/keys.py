"""Rows' keys as text that is the same whatever the columns' types, and counts of those that recur."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fieldwise.data.columns import Column, to_text
from fieldwise.data.split import Split
from fieldwise.data.window import EPOCH
from fieldwise.shards.packed_from import KeyCounts
from pipelines.spark.scan import Batches, Table

NO_KEY = ""
_SEPARATOR = "\x1f"
_KEYS = pa.schema([("key", pa.string()), ("split", pa.int8()), ("day", pa.int32())])


def key_text(block: Mapping[str, Column], key: Sequence[str]) -> Column:
    """`NO_KEY` where every part is missing."""
    joined = pc.binary_join_element_wise(*(to_text(block[name], name).cast(pa.string()) for name in key), _SEPARATOR)
    return pc.if_else(pc.equal(joined, _SEPARATOR * (len(key) - 1)), NO_KEY, joined) if len(key) > 1 else joined


def key_parts(text: str, key: Sequence[str]) -> dict[str, str]:
    return dict(zip(key, text.split(_SEPARATOR), strict=False))


def count_keys(table: Table, key: Sequence[str], split: Split) -> list[KeyCounts]:
    """For each day of a window, or for the whole table. A key that recurs is counted on the last day that has it."""
    window = split.window

    def read_keys(_: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            days = window.days_of(block[window.settings.time]) if window else np.zeros(len(block))
            columns = {"key": key_text(block, key), "split": split.assign(block), "day": days}
            yield from pa.table(columns).cast(_KEYS).to_batches()

    rows = table.scan([*key, *split.columns]).map(read_keys, _KEYS).where(F.col("key") != NO_KEY)
    by_key = rows.groupBy("key").agg(
        F.count("*").alias("rows"), (F.min("split") < F.max("split")).alias("shared"), F.max("day").alias("day")
    )
    by_day = by_key.groupBy("day").agg(F.count("*"), F.sum(F.col("rows") - 1), F.count_if("shared"))
    return [
        KeyCounts(str(EPOCH + timedelta(day)) if window else None, keys, repeats, shared)
        for day, keys, repeats, shared in sorted(by_day.collect())
    ]
