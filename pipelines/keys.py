"""Write each row's key as text that does not depend on the columns' types, and count the keys that recur."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fieldwise.data.categories import to_text
from fieldwise.data.columns import Column
from fieldwise.data.split import Split
from fieldwise.data.window import day_from_number
from fieldwise.shards.packed_from import KeyCounts
from pipelines.spark.scan import Batches, Table

NO_KEY = ""
_SEPARATOR = "\x1f"  # ASCII's unit separator
_KEYS = pa.schema([("key", pa.string()), ("split", pa.int8()), ("day", pa.int32())])


def key_text(block: Mapping[str, Column], key: Sequence[str]) -> Column:
    """Join the key's columns into one text for each row. It is `NO_KEY` where all of them are missing."""
    parts = [to_text(block[name], name).cast(pa.string()) for name in key]
    joined = pc.binary_join_element_wise(*parts, _SEPARATOR)
    if len(key) == 1:
        return joined
    only_separators = _SEPARATOR * (len(key) - 1)
    return pc.if_else(pc.equal(joined, only_separators), NO_KEY, joined)


def key_parts(text: str, key: Sequence[str]) -> dict[str, str]:
    """Take a `key_text` apart again, into the value of each column."""
    return dict(zip(key, text.split(_SEPARATOR), strict=False))


def count_keys(table: Table, key: Sequence[str], split: Split) -> list[KeyCounts]:
    """Count the keys of each day of a window, or of the whole table. A key counts on the last day that has it."""
    rows = table.scan([*key, *split.columns]).map(partial(_read_keys, key, split), _KEYS)
    by_key = (
        rows.where(F.col("key") != NO_KEY)
        .groupBy("key")
        .agg(
            F.count("*").alias("rows"),
            (F.min("split") < F.max("split")).alias("is_shared"),
            F.max("day").alias("day"),
        )
    )
    by_day = by_key.groupBy("day").agg(F.count("*"), F.sum(F.col("rows") - 1), F.count_if("is_shared"))
    counts = []
    for day_number, keys, repeats, shared in sorted(by_day.collect()):
        day = str(day_from_number(day_number)) if split.window else None
        counts.append(KeyCounts(day, keys, repeats, shared))
    return counts


def _read_keys(key: Sequence[str], split: Split, _task: int, blocks: Iterator[pa.Table]) -> Batches:
    window = split.window
    for block in blocks:
        days = window.days_of(block[window.settings.time]) if window else np.zeros(len(block))
        columns = {"key": key_text(block, key), "split": split.assign(block), "day": days}
        yield from pa.table(columns).cast(_KEYS).to_batches()
