"""Rows' keys as text that is the same whatever the columns' types, and the keys that lie in two splits."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fieldwise.columns import Column, to_text
from fieldwise.split import Split
from pipelines.scan import Batches, Table

NO_KEY = ""
_SEPARATOR = "\x1f"


def key_text(block: Mapping[str, Column], key: Sequence[str]) -> Column:
    """`NO_KEY` where every part is missing."""
    joined = pc.binary_join_element_wise(*(to_text(block[name], name).cast(pa.string()) for name in key), _SEPARATOR)
    return pc.if_else(pc.equal(joined, _SEPARATOR * (len(key) - 1)), NO_KEY, joined) if len(key) > 1 else joined


def key_parts(text: str, key: Sequence[str]) -> dict[str, str]:
    return dict(zip(key, text.split(_SEPARATOR), strict=False))


def count_shared_keys(table: Table, key: Sequence[str], split: Split) -> int:
    """The keys that occur in more than one split."""
    if split.by_hash and set(split.columns) <= set(key):
        return 0  # equal keys hash alike

    def sides(_: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            yield pa.record_batch({"key": key_text(block, key), "side": split.assign(block)})

    rows = table.scan([*key, *split.columns]).map(sides, pa.schema([("key", pa.string()), ("side", pa.int8())]))
    by_key = rows.where(F.col("key") != NO_KEY).groupBy("key").agg((F.min("side") < F.max("side")).alias("shared"))
    return by_key.where("shared").count()
