"""Run one Python function over a table's rows, whether Spark or the tasks themselves read them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from fieldwise.shards.packing import transposed

Batches = Iterator[pa.RecordBatch]
Task = Callable[[int, Iterator[pa.Table]], Batches]  # the task's number and its rows, in blocks

# A block's size bounds a task's memory. Below the minimum of rows, per-field overhead would dominate.
BLOCK_CELLS = 1 << 25
MIN_BLOCK_ROWS = 1 << 14
MIN_GROUP = 4
_NUMBERS = (pa.float32(), pa.float64(), pa.int32(), pa.int64())


def block_rows(columns: int) -> int:
    return min(max(BLOCK_CELLS // columns, MIN_BLOCK_ROWS), 1 << 20)


@dataclass(frozen=True)
class Scan:
    """Some columns of a table. `read` turns each partition of `frame` into batches of them."""

    frame: DataFrame
    schema: pa.Schema
    read: Callable[[Batches], Batches]
    tasks: float = math.inf  # where that is known

    def map(self, task: Task, schema: pa.Schema) -> DataFrame:
        read, rows = self.read, block_rows(len(self.schema))
        # Users' column names stay out of Spark's expressions, where dots and backticks have a meaning.
        plain = pa.schema(zip(_positional(len(schema)), map(_bridge_type, schema.types), strict=True))
        must_widen = plain.types != schema.types

        def run(batches: Batches) -> Batches:
            context = TaskContext.get()
            assert context is not None
            for batch in task(context.partitionId(), _blocks(read(batches), rows)):
                renamed = batch.rename_columns(plain.names)
                yield renamed.cast(plain) if must_widen else renamed

        return self.frame.mapInArrow(run, spark_schema(plain)).toDF(*schema.names)

    def to_frame(self) -> DataFrame:
        """The rows as they are, for Spark to work on."""
        return self.map(lambda _, blocks: (batch for block in blocks for batch in block.to_batches()), self.schema)


class Table(Protocol):
    @property
    def columns(self) -> list[str]: ...

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        """`numeric` tells a text format which columns to parse."""


def scan_in_tasks(spark: SparkSession, schema: pa.Schema, readers: Sequence[Callable[[], Batches]]) -> Scan:
    """One task for each reader. No row crosses Spark's bridge to Python, which is the slow part of a scan."""

    def read(batches: Batches) -> Batches:
        for batch in batches:
            for number in batch.column(0).to_pylist():
                yield from readers[number]()

    return Scan(spark.range(len(readers), numPartitions=max(len(readers), 1)), schema, read, len(readers))


def scan_through_spark(rows: DataFrame, columns: Iterable[str], schema: pa.Schema | None = None) -> Scan:
    """Numbers of one type cross the bridge as one array a row, which Spark converts several times faster.

    `schema` gives the columns other names, or the types that they had before they became Spark's.
    """
    names = list(dict.fromkeys(columns))
    plain = dict(zip(rows.columns, _positional(len(rows.columns)), strict=True))
    in_spark = arrow_schema(rows, names)
    result = in_spark if schema is None else schema
    by_type = [[field.name for field in in_spark if field.type == kind] for kind in _NUMBERS]
    groups = [group for group in by_type if len(group) >= MIN_GROUP]
    order = list(dict.fromkeys(chain(*groups, names)))
    alone = order[sum(map(len, groups)) :]

    def read(batches: Batches) -> Batches:
        for batch in filter(len, batches):
            arrays, others = batch.columns[: len(groups)], batch.columns[len(groups) :]
            found = dict(zip(order, chain(*map(_as_columns, arrays), others), strict=True))
            yield pa.RecordBatch.from_arrays([found[name] for name in names], schema=result)

    selected = [f"array({', '.join(map(plain.__getitem__, group))})" for group in groups] + [plain[n] for n in alone]
    return Scan(rows.toDF(*plain.values()).selectExpr(*selected).toDF(*_positional(len(selected))), result, read)


def _as_columns(arrays: pa.ListArray) -> list[pa.Array]:
    cells, rows = arrays.flatten(), len(arrays)
    words = np.frombuffer(
        cells.buffers()[1], f"u{cells.type.byte_width}", len(cells), cells.offset * cells.type.byte_width
    )
    is_valid = cells.is_valid().to_numpy(zero_copy_only=False)
    values, masks = (transposed(own.reshape(rows, -1)) for own in (words, is_valid))
    return [
        pa.Array.from_buffers(cells.type, rows, [pa.py_buffer(mask), pa.py_buffer(own)])
        for mask, own in zip(np.packbits(masks, axis=1, bitorder="little"), values, strict=True)
    ]


def arrow_schema(rows: DataFrame, names: Sequence[str]) -> pa.Schema:
    fields = {field.name: field for field in rows.schema}
    schema = to_arrow_schema(type(rows.schema)([fields[name] for name in names]), timezone="UTC")
    return pa.schema([(field.name, field.type) for field in schema])


def spark_schema(schema: pa.Schema) -> StructType:
    fields = [(field.name, _bridge_type(field.type)) for field in schema]
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def _bridge_type(kind: pa.DataType) -> pa.DataType:
    """Spark has no float16."""
    return pa.float32() if kind == pa.float16() else kind


def _positional(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def _blocks(batches: Batches, rows: int) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        if held and held + len(batch) > rows:
            yield pa.Table.from_batches(pending)
            pending, held = [], 0
        pending.append(batch)
        held += len(batch)
    if held:
        yield pa.Table.from_batches(pending)
