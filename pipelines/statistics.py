"""Fit statistics in one scan: a summary of each numeric field, and the counts of each category."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from fieldwise.columns import to_labels
from fieldwise.roles import FieldPlan
from fieldwise.shards import SPLITS
from fieldwise.split import TRAIN, Split
from fieldwise.statistics import Statistics
from fieldwise.summary import Summary, SummaryTree
from fieldwise.vocabulary import count_tokens
from pipelines.scan import Batches, Table
from pipelines.summaries import FAN_IN, SUMMARY_LINES, merge_summaries, summary_lines

# A line is either a numeric field's summary or a categorical field's token with its count.
_LINES = pa.schema([*SUMMARY_LINES, ("token", pa.string()), ("count", pa.int64())])
_SIDES = -1  # the summary of the rows' split codes, which counts each split's rows and positives


@dataclass(frozen=True)
class Fit:
    statistics: Statistics
    rows: dict[str, int]  # by split


def fit_statistics(table: Table, fields: FieldPlan, label: str, split: Split, origin: Mapping[str, Any]) -> Fit:
    scan = table.scan([*fields.names, label, *split.columns], fields.numeric)
    lines = scan.map(partial(_summarise, fields, label, split), _LINES)
    if fields.categorical:
        lines = lines.persist(StorageLevel.DISK_ONLY)  # read twice below, but scanned once
    try:
        summaries = merge_summaries(
            lines.where(F.col("token").isNull()), range(_SIDES, len(fields.numeric)), scan.tasks
        )
        counted = lines.where(F.col("token").isNotNull())
        counts = _top_tokens(counted, len(fields.categorical), fields.min_count, fields.max_size)
    finally:
        lines.unpersist()

    sides = summaries[_SIDES]
    rows = {name: int(sides.counts[sides.values == code].sum()) for code, name in enumerate(SPLITS)}
    statistics = Statistics.assemble(
        fields,
        rows=rows["train"],
        positives=int(sides.positives[sides.values == TRAIN].sum()),
        summaries={name: summaries[place] for place, name in enumerate(fields.numeric)},
        token_counts=dict(zip(fields.categorical, counts, strict=True)),
        origin=origin,
    )
    return Fit(statistics, rows)


def count_values(table: Table, columns: Sequence[str], numeric: Collection[str], most: int) -> list[pa.Table]:
    """The most frequent tokens of each column, over all rows."""

    def count(task: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            for place, name in enumerate(columns):
                yield _token_lines(place, task, count_tokens(block[name], name))

    return _top_tokens(table.scan(columns, numeric).map(count, _LINES), len(columns), 1, most)


def _summarise(fields: FieldPlan, label: str, split: Split, task: int, blocks: Iterator[pa.Table]) -> Batches:
    trees = {place: SummaryTree(FAN_IN) for place in range(_SIDES, len(fields.numeric))}
    for block in blocks:
        sides, labels = split.assign(block), to_labels(block[label], label)
        trees[_SIDES].add(Summary.of(sides.astype(np.float32), np.flatnonzero(labels)))
        train = np.flatnonzero(sides == TRAIN)
        positive = np.flatnonzero(labels[train])
        for place, (name, missing) in enumerate(fields.numeric.items()):
            trees[place].add(Summary.of(missing.read(block[name], name).take(train, mode="clip"), positive))
        for place, (name, buckets) in enumerate(fields.categorical.items()):
            counts = count_tokens(block[name].take(train), name)
            yield _token_lines(place, task, counts.filter(pc.field("token") == "") if buckets else counts)

    yield from summary_lines(trees, task, _LINES)


def _token_lines(field: int, task: int, counts: pa.Table) -> pa.RecordBatch:
    numbers = [np.full(len(counts), number, np.int32) for number in (field, task)]
    tokens, times = (column.combine_chunks() for column in counts.columns)
    return pa.record_batch([*numbers, pa.nulls(len(counts)), tokens, times], names=_LINES.names).cast(_LINES)


def _top_tokens(lines: DataFrame, fields: int, min_count: int, most: int) -> list[pa.Table]:
    """Exact counts, cut down in Spark so that the driver never sees a field's long tail."""
    if not fields:
        return []
    is_missing = F.col("token") == ""
    totals = lines.groupBy("field", "token").agg(F.sum("count").alias("count"))
    rank = F.row_number().over(Window.partitionBy("field").orderBy(is_missing.desc(), F.desc("count"), "token"))
    frequent = totals.where(is_missing | (F.col("count") >= min_count)).withColumn("rank", rank)
    top = frequent.where(F.col("rank") <= most + 1).toArrow()
    return [top.filter(pc.field("field") == place).select(["token", "count"]) for place in range(fields)]
