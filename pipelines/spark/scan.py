"""Run one Python function over a table's rows, whether Spark or the tasks themselves read them.

Rows reach a task's Python code by one of two routes:

- On the direct route (`scan_in_tasks`), Spark only tells each task which files to read, and the task reads them with
  Arrow.
- On Spark's route (`scan_through_spark`), Spark reads the rows in Java and converts them for Python. That conversion is
  the slow part of a scan, but this route can read any DataFrame.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from fieldwise.shards.transposing import transposed

Batches = Iterator[pa.RecordBatch]
BlockFunction = Callable[[int, Iterator[pa.Table]], Batches]  # takes the task's number and its rows, in blocks

BLOCK_CELLS = 1 << 25  # a block's size bounds a task's memory
MIN_BLOCK_ROWS = 1 << 14  # with fewer rows, the overhead for each field would dominate
MAX_BLOCK_ROWS = 1 << 20
MIN_GROUP_COLUMNS = 4  # fewer columns of one type are not worth sending as an array
_GROUPED_TYPES = (pa.float32(), pa.float64(), pa.int32(), pa.int64())


def block_rows(columns: int) -> int:
    """Return how many rows a task holds at a time, for a table with this many columns."""
    return min(max(BLOCK_CELLS // columns, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)


@dataclass(frozen=True)
class Scan:
    """Some columns of a table, ready to be read by Spark's tasks."""

    frame: DataFrame  # has one partition for each task
    schema: pa.Schema
    read: Callable[[Batches], Batches]  # turns a partition of `frame` into batches of `schema`
    tasks: float = math.inf  # the number of tasks, or infinity where only Spark knows it

    def map(self, task: BlockFunction, schema: pa.Schema) -> DataFrame:
        """Run `task` on each partition's rows. The batches that it yields must have `schema`."""
        read = self.read  # `run` is sent to the executors, and so cannot refer to `self`, which holds a DataFrame
        rows_per_block = block_rows(len(self.schema))
        # Users' column names stay out of Spark's expressions, where dots and backticks have a meaning.
        spark_types = [_type_for_spark(data_type) for data_type in schema.types]
        sent_schema = pa.schema(zip(_positional_names(len(schema)), spark_types, strict=True))
        needs_cast = sent_schema.types != schema.types

        def run(batches: Batches) -> Batches:
            context = TaskContext.get()
            assert context is not None
            for batch in task(context.partitionId(), _in_blocks(read(batches), rows_per_block)):
                renamed = batch.rename_columns(sent_schema.names)
                yield renamed.cast(sent_schema) if needs_cast else renamed

        return self.frame.mapInArrow(run, spark_schema(sent_schema)).toDF(*schema.names)

    def to_frame(self) -> DataFrame:
        """Return the rows as they are, for Spark to work on."""
        return self.map(_pass_through, self.schema)


class Table(Protocol):
    """Rows that can be scanned, whatever their format and route."""

    @property
    def columns(self) -> list[str]: ...

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        """Prepare a scan of these columns. `numeric` tells a text format which of them to parse as numbers."""


def scan_in_tasks(spark: SparkSession, schema: pa.Schema, readers: Sequence[Callable[[], Batches]]) -> Scan:
    """Scan by the direct route, with one task for each reader."""

    def read(reader_indexes: Batches) -> Batches:
        for batch in reader_indexes:
            for index in batch.column(0).to_pylist():
                yield from readers[index]()

    frame = spark.range(len(readers), numPartitions=max(len(readers), 1))
    return Scan(frame, schema, read, tasks=len(readers))


def scan_through_spark(rows: DataFrame, columns: Iterable[str], schema: pa.Schema | None = None) -> Scan:
    """Scan by Spark's route.

    Numeric columns of one type travel together, as one array in each row, which Spark converts several times faster.
    `schema` gives the columns other names, or the types that they had before they became Spark's.
    """
    names = list(dict.fromkeys(columns))
    schema_in_spark = arrow_schema(rows, names)
    result_schema = schema_in_spark if schema is None else schema
    groups = _groups_of_numbers(schema_in_spark)
    grouped_names = {name for group in groups for name in group}
    single_names = [name for name in names if name not in grouped_names]

    def read(batches: Batches) -> Batches:
        for batch in batches:
            if len(batch) == 0:
                continue
            group_arrays = batch.columns[: len(groups)]
            single_columns = batch.columns[len(groups) :]
            by_name = dict(zip(single_names, single_columns, strict=True))
            for group, arrays in zip(groups, group_arrays, strict=True):
                by_name.update(zip(group, _split_into_columns(arrays), strict=True))
            yield pa.RecordBatch.from_arrays([by_name[name] for name in names], schema=result_schema)

    return Scan(_select_grouped(rows, groups, single_names), result_schema, read)


def arrow_schema(rows: DataFrame, names: Sequence[str]) -> pa.Schema:
    """Return the Arrow types of some columns of a DataFrame, all nullable and without metadata."""
    spark_fields = {field.name: field for field in rows.schema}
    schema = to_arrow_schema(StructType([spark_fields[name] for name in names]), timezone="UTC")
    return pa.schema([(field.name, field.type) for field in schema])


def spark_schema(schema: pa.Schema) -> StructType:
    """Return the Spark types that hold the columns of an Arrow schema."""
    fields = [(field.name, _type_for_spark(field.type)) for field in schema]
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def _groups_of_numbers(schema: pa.Schema) -> list[list[str]]:
    """Return the names of the columns that travel together, with one list for each type."""
    groups = []
    for data_type in _GROUPED_TYPES:
        names = [field.name for field in schema if field.type == data_type]
        if len(names) >= MIN_GROUP_COLUMNS:
            groups.append(names)
    return groups


def _select_grouped(rows: DataFrame, groups: Sequence[Sequence[str]], single_names: Sequence[str]) -> DataFrame:
    """Select one array for each group, followed by the single columns."""
    aliases = dict(zip(rows.columns, _positional_names(len(rows.columns)), strict=True))
    expressions = []
    for group in groups:
        members = ", ".join(aliases[name] for name in group)
        expressions.append(f"array({members})")
    expressions += [aliases[name] for name in single_names]
    selected = rows.toDF(*aliases.values()).selectExpr(*expressions)
    return selected.toDF(*_positional_names(len(expressions)))


def _split_into_columns(arrays: pa.ListArray) -> list[pa.Array]:
    """Turn one array in each row back into one column for each position in the arrays."""
    row_count = len(arrays)
    cells = arrays.flatten()
    byte_width = cells.type.byte_width
    # Unsigned integers of the same width carry the bits of any type of number unchanged.
    cell_bits = np.frombuffer(cells.buffers()[1], f"u{byte_width}", count=len(cells), offset=cells.offset * byte_width)
    is_valid = cells.is_valid().to_numpy(zero_copy_only=False)
    values_by_column = transposed(cell_bits.reshape(row_count, -1))
    validity_by_column = np.packbits(transposed(is_valid.reshape(row_count, -1)), axis=1, bitorder="little")
    return [
        pa.Array.from_buffers(cells.type, row_count, [pa.py_buffer(validity), pa.py_buffer(values)])
        for validity, values in zip(validity_by_column, values_by_column, strict=True)
    ]


def _type_for_spark(data_type: pa.DataType) -> pa.DataType:
    """Widen float16, which Spark does not have."""
    return pa.float32() if data_type == pa.float16() else data_type


def _positional_names(count: int) -> list[str]:
    return [f"c{index}" for index in range(count)]


def _pass_through(task_number: int, blocks: Iterator[pa.Table]) -> Batches:
    for block in blocks:
        yield from block.to_batches()


def _in_blocks(batches: Batches, max_rows: int) -> Iterator[pa.Table]:
    """Join consecutive batches into blocks of at most `max_rows` rows. A larger batch is a block by itself."""
    pending: list[pa.RecordBatch] = []
    pending_rows = 0
    for batch in batches:
        if pending_rows and pending_rows + len(batch) > max_rows:
            yield pa.Table.from_batches(pending)
            pending = []
            pending_rows = 0
        pending.append(batch)
        pending_rows += len(batch)
    if pending_rows:
        yield pa.Table.from_batches(pending)
