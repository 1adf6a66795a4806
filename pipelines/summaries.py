"""Summaries of many fields from one scan: tasks summarise, other tasks merge, and the driver gets few a field."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from fieldwise.config.settings import TimeRange
from fieldwise.data.columns import Column
from fieldwise.data.times import in_range
from fieldwise.stats.summary import POINTS, Summary, SummaryTree
from pipelines.spark.gather import gather, result_budget
from pipelines.spark.scan import Batches, Table

SUMMARY_LINES = pa.schema([("field", pa.int32()), ("task", pa.int32()), ("summary", pa.binary())])
FAN_IN = 8
FEW_TASKS = 4  # the driver merges their summaries sooner than Spark starts another stage
_SUMMARIES_PER_BATCH = 64
_SUMMARY_BYTES = 24 * POINTS  # of a field with many distinct values; repeated merges can multiply it
_FIELDS_PER_MERGER = 256  # an executor holds a task's whole result in its heap, several times over


def summarise_columns(
    table: Table,
    names: Sequence[str],
    numeric: Collection[str],
    make_reader: Callable[[], Callable[[str, Column], NDArray[np.floating]]],
    period: TimeRange | None,
) -> dict[str, Summary]:
    """`make_reader` runs in each task, and gives what turns a column into the numbers to summarise."""

    def summarise(task: int, blocks: Iterator[pa.Table]) -> Batches:
        read, trees = make_reader(), {place: SummaryTree(FAN_IN) for place in range(len(names))}
        for block in blocks:
            rows = block.filter(in_range(period, block[period.column])) if period else block
            for place, name in enumerate(names if len(rows) else ()):
                trees[place].add(Summary.of(read(name, rows[name])))
        yield from summary_lines(take_results(trees), task, SUMMARY_LINES)

    scan = table.scan([*names, *([period.column] if period else [])], numeric)
    merged = merge_summaries(scan.map(summarise, SUMMARY_LINES), range(len(names)), scan.tasks)
    return dict(zip(names, merged.values(), strict=True))


def take_results(trees: dict[int, SummaryTree]) -> Iterator[tuple[int, Summary]]:
    """Empties `trees` as it goes, to free their memory."""
    for field in list(trees):
        yield field, trees.pop(field).result()


def summary_lines(summaries: Iterable[tuple[int, Summary]], task: int, schema: pa.Schema) -> Batches:
    """`schema` has the columns of `SUMMARY_LINES`, and perhaps more."""
    records = ({"field": field, "task": task, "summary": summary.to_bytes()} for field, summary in summaries)
    while batch := list(islice(records, _SUMMARIES_PER_BATCH)):
        yield pa.RecordBatch.from_pylist(batch, schema)


def merge_summaries(lines: DataFrame, fields: Sequence[int], tasks: float) -> dict[int, Summary]:
    """One summary for each of `fields`, and for any other field that `lines` has.

    They are merged in the order of their tasks, so that the same scan gives the same digits.
    """
    spark, bytes_per_task = lines.sparkSession, len(fields) * _SUMMARY_BYTES
    if tasks <= FEW_TASKS and tasks * bytes_per_task <= result_budget(spark):
        rows = sorted(lines.select(SUMMARY_LINES.names).collect(), key=itemgetter("field", "task"))
        found = dict(_merge_by_field((row["field"], bytes(row["summary"])) for row in rows))
    else:
        mergers = min(len(fields), spark.sparkContext.defaultParallelism)
        mergers = max(mergers, math.ceil(len(fields) / _FIELDS_PER_MERGER))
        by_field = lines.repartition(mergers, "field").sortWithinPartitions("field", "task").select("field", "summary")
        merged = gather(by_field.mapInArrow(_merge_in_task, "field long, summary binary"), ["field"], "summary")
        found = {field: Summary.from_bytes(content) for field, content in _pairs(iter(merged.to_batches()))}
    return dict.fromkeys(fields, Summary.of(np.empty(0))) | found


def _merge_in_task(batches: Batches) -> Batches:
    for field, summary in _merge_by_field(_pairs(batches)):
        yield pa.record_batch({"field": [field], "summary": [summary.to_bytes()]})


def _pairs(batches: Batches) -> Iterator[tuple[int, bytes]]:
    for batch in batches:
        for field, summary in zip(batch["field"], batch["summary"], strict=True):
            yield field.as_py(), summary.as_py()


def _merge_by_field(pairs: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Summary]]:
    for field, parts in groupby(pairs, key=itemgetter(0)):
        tree = SummaryTree(fan_in=64)
        for _, content in parts:
            tree.add(Summary.from_bytes(content))
        yield field, tree.result()
