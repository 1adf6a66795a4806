"""Fit statistics in a scan or two: a summary of each numeric field, and the counts of each category."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.label import Label
from fieldwise.data.split import TRAIN, Split
from fieldwise.shards.table import SPLITS
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary
from fieldwise.stats.vocabulary import TOKEN_COUNTS, count_tokens
from fieldwise.store import storage
from pipelines.spark.gather import gather
from pipelines.spark.scan import Batches, Table
from pipelines.spark.session import hadoop_path, literal_path
from pipelines.summaries import SUMMARY_RECORDS, RunningSummaries, merge_summaries, summary_batches

LINES = "lines"
# A line is either a numeric field's summary or a categorical field's token with its count.
_LINES = pa.schema([*SUMMARY_RECORDS, ("token", pa.string()), ("count", pa.int64())])
_SIDES = -1  # the summary of the rows' split codes, which counts each split's rows and positives
_FIRST_ROUNDED = -2  # from here down, for each numeric field, what its column's type makes of the sentinels
# Spark holds a task's cached lines in its heap, up to 800 MB of them, even when they are cached on disk. So with more
# numeric fields than this, nothing is cached, and the categorical fields get a scan of their own.
MAX_CACHED_SUMMARIES = 512


@dataclass(frozen=True)
class _Lines:
    """Each frame may hold lines of the other kind too."""

    summaries: DataFrame
    tokens: DataFrame
    tasks: float


@dataclass(frozen=True)
class Fit:
    statistics: Statistics
    rows: dict[str, int]  # by split


def fit_statistics(table: Table, fields: FieldPlan, label: Label, split: Split, origin: Mapping[str, Any]) -> Fit:
    with _scanned(table, fields, label, split) as lines:
        return _fit(lines, fields, origin)


def store_summary(table: Table, fields: FieldPlan, label: Label, folder: str, order: int) -> int:
    """Write what `fit_from_summaries` needs of all of a table's rows, and return their number.

    Categories keep their exact counts, however rare, since other summaries may add to them.
    """
    with _scanned(table, fields, label, None) as lines:
        summaries = _merged(lines, fields)
        if fields.categorical:
            totals = _token_totals(lines.tokens).withColumn("task", F.lit(order))
            totals.write.mode("append").parquet(hadoop_path(f"{folder}/{LINES}"))
    with (
        storage.writing(f"{folder}/{LINES}/summaries.parquet") as file,
        pq.ParquetWriter(file, _LINES, compression="zstd", write_statistics=False) as writer,
    ):
        # In small row groups, of which Spark's reader holds one at a time.
        for batch in summary_batches(summaries.items(), order, _LINES):
            writer.write_batch(batch)
    return summaries[_SIDES].count


def fit_from_summaries(
    spark: SparkSession, folders: Sequence[str], fields: FieldPlan, origin: Mapping[str, Any]
) -> Fit:
    """Their lines are merged as those of one scan's tasks are."""
    lines = spark.read.schema(from_arrow_schema(_LINES)).parquet(*(literal_path(f"{own}/{LINES}") for own in folders))
    return _fit(_Lines(lines, lines, len(folders)), fields, origin)


@contextmanager
def _scanned(table: Table, fields: FieldPlan, label: Label, split: Split | None) -> Iterator[_Lines]:
    def scan_fields(some: FieldPlan) -> tuple[DataFrame, float]:
        scan = table.scan([*some.names, label.name, *(split.columns if split else ())], fields.numeric)
        return scan.map(partial(_summarise, some, label, split), _LINES), scan.tasks

    if fields.categorical and len(fields.numeric) > MAX_CACHED_SUMMARIES:
        summaries, tasks = scan_fields(replace(fields, categorical={}))
        tokens, _ = scan_fields(replace(fields, numeric={}))
        yield _Lines(summaries, tokens, tasks)
        return
    lines, tasks = scan_fields(fields)
    if fields.categorical:
        lines = lines.persist(StorageLevel.DISK_ONLY)  # read twice, but scanned once
    try:
        yield _Lines(lines, lines, tasks)
    finally:
        lines.unpersist()


def _merged(lines: _Lines, fields: FieldPlan) -> dict[int, Summary]:
    summaries = lines.summaries.where(F.col("token").isNull())
    return merge_summaries(summaries, range(_SIDES, len(fields.numeric)), lines.tasks)


def _fit(lines: _Lines, fields: FieldPlan, origin: Mapping[str, Any]) -> Fit:
    summaries = _merged(lines, fields)
    counts = _top_tokens(lines.tokens, len(fields.categorical), fields.min_count, fields.max_size)
    sides = summaries[_SIDES]
    rows = {name: int(sides.counts[sides.values == code].sum()) for code, name in enumerate(SPLITS)}
    statistics = Statistics.assemble(
        fields,
        rows=rows["train"],
        positives=int(sides.positives[sides.values == TRAIN].sum()),
        summaries={name: summaries[place] for place, name in enumerate(fields.numeric)},
        token_counts=dict(zip(fields.categorical, counts, strict=True)),
        rounded={
            name: summaries[_FIRST_ROUNDED - index].values.tolist()
            for index, name in enumerate(fields.numeric)
            if _FIRST_ROUNDED - index in summaries
        },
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


def _summarise(fields: FieldPlan, label: Label, split: Split | None, task: int, blocks: Iterator[pa.Table]) -> Batches:
    trees = RunningSummaries()
    for block in blocks:
        sides, labels = split.assign(block) if split else np.full(len(block), TRAIN), label.read(block)
        trees.add(_SIDES, Summary.of(sides.astype(np.float32), np.flatnonzero(labels)))
        train = np.flatnonzero(sides == TRAIN)
        positive = np.flatnonzero(labels[train])
        for place, (name, missing) in enumerate(fields.numeric.items()):
            trees.add(place, Summary.of(missing.read(block[name], name).take(train, mode="clip"), positive))
            if rounded := missing.lookalikes_in(block[name]):
                trees.add(_FIRST_ROUNDED - place, Summary.of(np.array(rounded)))
        for place, (name, buckets) in enumerate(fields.categorical.items()):
            yield _token_lines(place, task, count_tokens(block[name].take(train), name, hashed=bool(buckets)))

    yield from summary_batches(trees.drain(), task, _LINES)


def _token_lines(field: int, task: int, counts: pa.Table) -> pa.RecordBatch:
    numbers = [np.full(len(counts), number, np.int32) for number in (field, task)]
    tokens, times = (column.combine_chunks() for column in counts.columns)
    return pa.record_batch([*numbers, pa.nulls(len(counts)), tokens, times], names=_LINES.names).cast(_LINES)


def _token_totals(lines: DataFrame) -> DataFrame:
    return lines.where(F.col("token").isNotNull()).groupBy("field", "token").agg(F.sum("count").alias("count"))


def _top_tokens(lines: DataFrame, fields: int, min_count: int, most: int) -> list[pa.Table]:
    """Exact counts, cut down in Spark so that the driver never sees a field's long tail."""
    if not fields:
        return []
    is_missing = F.col("token") == ""
    rank = F.row_number().over(Window.partitionBy("field").orderBy(is_missing.desc(), F.desc("count"), "token"))
    frequent = _token_totals(lines).where(is_missing | (F.col("count") >= min_count)).withColumn("rank", rank)
    top = gather(frequent.where(F.col("rank") <= most + 1).drop("rank"), ["field", "token"], large_column="token")
    top = top.cast(pa.schema([("field", pa.int32()), *TOKEN_COUNTS])).sort_by("field")
    bounds = np.searchsorted(top["field"].to_numpy(), np.arange(fields + 1))
    return [top.slice(start, end - start).drop_columns("field") for start, end in pairwise(bounds)]
