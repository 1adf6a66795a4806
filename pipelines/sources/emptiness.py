"""Find out whether a table has any rows, without reading all of them."""

from collections.abc import Iterator

import pyarrow as pa

from pipelines.spark.scan import Batches, Table

_ROW_COUNT = pa.schema([("rows", pa.int64())])


def has_rows(table: Table, column: str) -> bool:
    """Read `column` until the first task finds a row."""
    return not table.scan([column]).map(_count_first_block, _ROW_COUNT).isEmpty()


def _count_first_block(task_number: int, blocks: Iterator[pa.Table]) -> Batches:
    block = next(blocks, None)
    if block is not None:
        yield pa.record_batch([[len(block)]], schema=_ROW_COUNT)
