"""Summarise many columns in one scan.

Each task that reads rows sends one `Summary` for each column. Other tasks merge those, unless they are few enough for
the driver. A summary is known by its number, which the stored records call `field`.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import batched, groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from fieldwise.config.settings import TimeRange
from fieldwise.data.columns import Column
from fieldwise.data.times import in_range
from fieldwise.stats.summary import Summary, SummaryTree
from fieldwise.stats.thinning import POINTS
from pipelines.spark.gather import gather, result_budget
from pipelines.spark.scan import Batches, Table

SUMMARY_RECORDS = pa.schema([("field", pa.int32()), ("task", pa.int32()), ("summary", pa.binary())])

FEW_TASKS = 4  # the driver merges this many tasks' summaries sooner than Spark starts another stage
_BLOCK_FAN_IN = 8  # how many blocks' summaries are merged at a time
_TASK_FAN_IN = 64  # how many tasks' summaries are merged at a time
_SUMMARIES_PER_BATCH = 64
_SUMMARY_BYTES = 24 * POINTS  # for a column with many distinct values; repeated merges can multiply it
_SUMMARIES_PER_MERGER = 256  # an executor holds a task's whole result in its heap, several times over

# Given a column's name and its values, it returns the numbers to summarise.
ColumnReader = Callable[[str, Column], NDArray[np.floating]]


class RunningSummaries:
    """The summaries of one task, which grow with each block of rows."""

    def __init__(self) -> None:
        self._trees: dict[int, SummaryTree] = {}

    def add(self, number: int, summary: Summary) -> None:
        if number not in self._trees:
            self._trees[number] = SummaryTree(_BLOCK_FAN_IN)
        self._trees[number].add(summary)

    def drain(self) -> Iterator[tuple[int, Summary]]:
        """Yield each number with its merged summary, and free its memory."""
        for number in list(self._trees):
            yield number, self._trees.pop(number).result()


def summarise_columns(
    table: Table,
    names: Sequence[str],
    numeric: Collection[str],
    make_reader: Callable[[], ColumnReader],
    period: TimeRange | None,
) -> dict[str, Summary]:
    """Summarise the named columns over the rows of `period`, or over all rows. `make_reader` runs once in each task."""

    def summarise(task: int, blocks: Iterator[pa.Table]) -> Batches:
        read = make_reader()
        summaries = RunningSummaries()
        for block in blocks:
            rows = block.filter(in_range(period, block[period.column])) if period else block
            if not len(rows):
                continue
            for number, name in enumerate(names):
                summaries.add(number, Summary.of(read(name, rows[name])))
        yield from summary_batches(summaries.drain(), task, SUMMARY_RECORDS)

    columns = list(names)
    if period:
        columns.append(period.column)
    scan = table.scan(columns, numeric)
    merged = merge_summaries(scan.map(summarise, SUMMARY_RECORDS), range(len(names)), scan.tasks)
    return {name: merged[number] for number, name in enumerate(names)}


def summary_batches(summaries: Iterable[tuple[int, Summary]], task: int, schema: pa.Schema) -> Batches:
    """Turn numbered summaries into records. Any column that `schema` has beyond `SUMMARY_RECORDS` is null."""
    records = ({"field": number, "task": task, "summary": summary.to_bytes()} for number, summary in summaries)
    for batch in batched(records, _SUMMARIES_PER_BATCH):
        yield pa.RecordBatch.from_pylist(list(batch), schema)


def merge_summaries(records: DataFrame, numbers: Sequence[int], tasks: float) -> dict[int, Summary]:
    """Merge the summaries of each number that occurs in `records`. Any of `numbers` that does not gets an empty one.

    They are merged in the order of their tasks, so that the same scan always gives the same digits.
    """
    total_bytes = tasks * len(numbers) * _SUMMARY_BYTES
    merged = dict.fromkeys(numbers, Summary.of(np.empty(0)))
    if tasks <= FEW_TASKS and total_bytes <= result_budget(records.sparkSession):
        merged.update(_merge_on_driver(records))
    else:
        merged.update(_merge_in_tasks(records, len(numbers)))
    return merged


def _merge_on_driver(records: DataFrame) -> Iterator[tuple[int, Summary]]:
    rows = sorted(records.select(SUMMARY_RECORDS.names).collect(), key=itemgetter("field", "task"))
    return _merge_by_number((row["field"], bytes(row["summary"])) for row in rows)


def _merge_in_tasks(records: DataFrame, summary_count: int) -> Iterator[tuple[int, Summary]]:
    cores = records.sparkSession.sparkContext.defaultParallelism
    mergers = max(min(summary_count, cores), math.ceil(summary_count / _SUMMARIES_PER_MERGER))
    in_order = records.repartition(mergers, "field").sortWithinPartitions("field", "task").select("field", "summary")
    merged = gather(in_order.mapInArrow(_merge_partition, "field long, summary binary"), ["field"], "summary")
    for number, content in _serialised_summaries(merged.to_batches()):
        yield number, Summary.from_bytes(content)


def _merge_partition(batches: Batches) -> Batches:
    for number, summary in _merge_by_number(_serialised_summaries(batches)):
        yield pa.record_batch({"field": [number], "summary": [summary.to_bytes()]})


def _serialised_summaries(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
    for batch in batches:
        for number, content in zip(batch["field"], batch["summary"], strict=True):
            yield number.as_py(), content.as_py()


def _merge_by_number(serialised: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Summary]]:
    """Merge serialised summaries that are sorted by their numbers."""
    for number, parts in groupby(serialised, key=itemgetter(0)):
        tree = SummaryTree(_TASK_FAN_IN)
        for _, content in parts:
            tree.add(Summary.from_bytes(content))
        yield number, tree.result()
