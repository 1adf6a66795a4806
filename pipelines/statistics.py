"""Fit statistics: from a table's train rows, or from the stored summaries of some days."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.split import SPLITS, TRAIN, Split
from fieldwise.data.tasks import Task
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from pipelines.spark.quoting import hadoop_path, literal_path
from pipelines.spark.scan import Table
from pipelines.summaries import summary_batches
from pipelines.tallies import (
    SPLIT_CODES,
    TALLY_RECORDS,
    TallyRecords,
    counts_tokens,
    merged_summaries,
    merged_tallies,
    scan_tallies,
)
from pipelines.token_counts import token_totals

_RECORDS_FOLDER = "lines"  # within a day's summary


@dataclass(frozen=True)
class Fit:
    """The statistics, and the number of rows that the fit found in each split."""

    statistics: Statistics
    rows: dict[str, int]


def fit_statistics(table: Table, fields: FieldPlan, task: Task, split: Split, origin: Origin) -> Fit:
    """Fit on a table's train rows, in a number of scans that does not grow with the fields."""
    with scan_tallies(table, fields, task, split) as records:
        return _fit(records, fields, origin)


def store_summary(table: Table, fields: FieldPlan, task: Task, folder: str, order: int) -> int:
    """Write what `fit_from_summaries` needs to know of all of a table's rows, and return their number.

    Summaries are merged in increasing `order`. Every token keeps its count, however rare, since other days may add
    to it.
    """
    records_folder = f"{folder}/{_RECORDS_FOLDER}"
    with scan_tallies(table, fields, task, split=None) as records:
        summaries = merged_summaries(records, fields)
        if counts_tokens(fields):
            totals = token_totals(records.tokens).withColumn("task", F.lit(order))
            totals.write.mode("append").parquet(hadoop_path(records_folder))
    with (
        storage.writing(f"{records_folder}/summaries.parquet") as file,
        pq.ParquetWriter(file, TALLY_RECORDS, compression="zstd", write_statistics=False) as writer,
    ):
        # Each batch becomes a small row group, of which Spark's reader holds one at a time.
        for batch in summary_batches(summaries.items(), order, TALLY_RECORDS):
            writer.write_batch(batch)
    return summaries[SPLIT_CODES].count


def fit_from_summaries(spark: SparkSession, folders: Sequence[str], fields: FieldPlan, origin: Origin) -> Fit:
    """Fit on what `store_summary` wrote to these folders. Each is merged as if it were one task of a scan."""
    paths = [literal_path(f"{folder}/{_RECORDS_FOLDER}") for folder in folders]
    stored = spark.read.schema(from_arrow_schema(TALLY_RECORDS)).parquet(*paths)
    return _fit(TallyRecords.select(stored, stored, tasks=len(folders)), fields, origin)


def _fit(records: TallyRecords, fields: FieldPlan, origin: Origin) -> Fit:
    summaries = merged_summaries(records, fields)
    tallies = merged_tallies(records, fields, summaries)
    codes = summaries[SPLIT_CODES]
    rows = {name: int(codes.counts[codes.values == code].sum()) for code, name in enumerate(SPLITS)}
    train_positives = int(codes.positives[codes.values == TRAIN].sum())
    return Fit(Statistics.from_tallies(fields, rows["train"], train_positives, tallies, origin), rows)
