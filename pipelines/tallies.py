"""Tally every field of a plan in one scan or two, whatever its kind.

A field's `Tally` consists of summaries and token counts. Tasks send both as records of one schema, and Spark merges
them by number. Days' summaries are stored as these records, so neither the schema nor the numbering may change.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.kinds.base import PlannedField, Tally
from fieldwise.data.split import TRAIN, Split
from fieldwise.data.tasks import Task
from fieldwise.stats.summary import Summary
from pipelines.spark.scan import Batches, Table
from pipelines.summaries import SUMMARY_RECORDS, RunningSummaries, merge_summaries, summary_batches
from pipelines.token_counts import frequent_tokens, token_batch

# A record has either a summary, or a token with its count.
TALLY_RECORDS = pa.schema([*SUMMARY_RECORDS, ("token", pa.string()), ("count", pa.int64())])

# The fields' summaries are numbered from 0. Negative numbers are for summaries that serve as counters and sets.
SPLIT_CODES = -1  # the summary of the rows' split codes, which counts each split's rows and positives
_FIRST_ROUNDED = -2  # from here down, one for each field: the values of `Tally.rounded`

# Spark holds a task's cached records in its heap, up to 800 MB of them, even when they are cached on disk. So with more
# summaries than this, nothing is cached, and the tokens are counted in a scan of their own.
MAX_CACHED_SUMMARIES = 512


@dataclass(frozen=True)
class _NumberedField:
    """A field, and the numbers under which the parts of its tally are sent."""

    field: PlannedField
    summaries: range
    rounded: int
    tokens: int | None


@dataclass(frozen=True)
class TallyRecords:
    """The tallies of many tasks, or of many days, before they are merged."""

    summaries: DataFrame
    tokens: DataFrame
    tasks: float  # infinite if their number is unknown

    @classmethod
    def select(cls, with_summaries: DataFrame, with_tokens: DataFrame, tasks: float) -> "TallyRecords":
        """Take each sort of record from a frame of `TALLY_RECORDS`. The two frames may be the same."""
        has_token = F.col("token").isNotNull()
        return cls(with_summaries.where(~has_token), with_tokens.where(has_token), tasks)


def counts_tokens(plan: FieldPlan) -> bool:
    return any(field.counts_tokens for field in plan.fields)


@contextmanager
def scan_tallies(table: Table, plan: FieldPlan, task: Task, split: Split | None) -> Iterator[TallyRecords]:
    """Tally the train rows, or all rows if there is no `split`. The records can be read until the block ends."""

    def scan(fields: Sequence[_NumberedField]) -> tuple[DataFrame, float]:
        columns = [numbered.field.name for numbered in fields]
        columns += task.columns
        if split:
            columns += split.columns
        rows = table.scan(columns, plan.read_as_numbers)
        return rows.map(partial(_tally_blocks, fields, task, split), TALLY_RECORDS), rows.tasks

    fields = _number_fields(plan)
    if counts_tokens(plan) and _summary_count(plan) > MAX_CACHED_SUMMARIES:
        with_summaries, tasks = scan([numbered for numbered in fields if numbered.field.summary_count])
        with_tokens, _ = scan([numbered for numbered in fields if numbered.field.counts_tokens])
        yield TallyRecords.select(with_summaries, with_tokens, tasks)
        return

    records, tasks = scan(fields)
    try:
        if counts_tokens(plan):
            records.persist(StorageLevel.DISK_ONLY)  # they are read once for each sort of record
        yield TallyRecords.select(records, records, tasks)
    finally:
        records.unpersist()


def merged_summaries(records: TallyRecords, plan: FieldPlan) -> dict[int, Summary]:
    """Merge the summaries of the fields and that of `SPLIT_CODES`, and return them by number."""
    numbers = [SPLIT_CODES, *range(_summary_count(plan))]
    return merge_summaries(records.summaries, numbers, records.tasks)


def merged_tallies(records: TallyRecords, plan: FieldPlan, summaries: Mapping[int, Summary]) -> dict[str, Tally]:
    """Merge the token counts, and join them with the `merged_summaries` into each field's tally."""
    token_fields = sum(field.counts_tokens for field in plan.fields)
    token_counts = frequent_tokens(records.tokens, token_fields, plan.min_count, plan.max_size)
    tallies = {}
    for numbered in _number_fields(plan):
        rounded = summaries.get(numbered.rounded)
        tallies[numbered.field.name] = Tally(
            summaries=[summaries[number] for number in numbered.summaries],
            tokens=None if numbered.tokens is None else token_counts[numbered.tokens],
            rounded=() if rounded is None else rounded.values.tolist(),
        )
    return tallies


def _summary_count(plan: FieldPlan) -> int:
    return sum(field.summary_count for field in plan.fields)


def _number_fields(plan: FieldPlan) -> list[_NumberedField]:
    """Number the summaries in the order of the plan's fields, and the token counts likewise."""
    numbered = []
    next_summary = 0
    next_tokens = 0
    for index, field in enumerate(plan.fields):
        summaries = range(next_summary, next_summary + field.summary_count)
        next_summary = summaries.stop
        tokens = None
        if field.counts_tokens:
            tokens = next_tokens
            next_tokens += 1
        numbered.append(_NumberedField(field, summaries, _FIRST_ROUNDED - index, tokens))
    return numbered


def _tally_blocks(
    fields: Sequence[_NumberedField], task: Task, split: Split | None, spark_task: int, blocks: Iterator[pa.Table]
) -> Batches:
    """Run in each Spark task. Token counts are sent block by block, and the summaries at the end."""
    summaries = RunningSummaries()
    for block in blocks:
        codes = split.assign(block) if split else np.full(len(block), TRAIN)
        is_positive = task.positives(task.read(block))
        summaries.add(SPLIT_CODES, Summary.of(codes.astype(np.float32), np.flatnonzero(is_positive)))

        train_rows = np.flatnonzero(codes == TRAIN)
        train_positives = np.flatnonzero(is_positive[train_rows])
        for numbered in fields:
            tally = numbered.field.tally(block[numbered.field.name], train_rows, train_positives)
            for number, summary in zip(numbered.summaries, tally.summaries, strict=True):
                summaries.add(number, summary)
            if tally.rounded:
                summaries.add(numbered.rounded, Summary.of(np.array(tally.rounded)))
            if numbered.tokens is not None:
                yield _as_tally_records(token_batch(numbered.tokens, tally.tokens))
    yield from summary_batches(summaries.drain(), spark_task, TALLY_RECORDS)


def _as_tally_records(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Add the columns of `TALLY_RECORDS` that the batch lacks, as nulls."""
    columns = [
        batch[column.name] if column.name in batch.schema.names else pa.nulls(len(batch), column.type)
        for column in TALLY_RECORDS
    ]
    return pa.record_batch(columns, schema=TALLY_RECORDS)
