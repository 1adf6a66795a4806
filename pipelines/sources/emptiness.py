"""Whether a table has any rows, without reading all of them."""

from collections.abc import Iterator

import pyarrow as pa

from pipelines.spark.scan import Batches, Table

_FOUND = pa.schema([("rows", pa.int64())])


def has_rows(table: Table, column: str) -> bool:
    """Reads `column` until the first task finds a row."""

    def first_block(task: int, blocks: Iterator[pa.Table]) -> Batches:
        if (block := next(blocks, None)) is not None:
            yield pa.record_batch([[len(block)]], schema=_FOUND)

    return not table.scan([column]).map(first_block, _FOUND).isEmpty()
