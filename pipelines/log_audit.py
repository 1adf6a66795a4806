"""Check a serving log by itself, and against the offline table.

1. A scan of the log checks that its transforms and scores follow from its raw values, and gives each row a digest.
2. A scan of the offline table gives its rows' digests. Only keys and digests are joined.
3. If any digests differ, a second scan of each table brings just those rows together, to find the fields that differ.

The number of scans depends neither on the fields nor on the faults.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from fieldwise.audit.findings import Check, Finding, Findings
from fieldwise.audit.log_columns import LogColumns
from fieldwise.audit.log_results import JoinCounts
from fieldwise.audit.raw_rows import BYTES_PER_FIELD, compare_rows, digest_rows, pack_rows
from fieldwise.audit.serving_log import check_block, restore_types
from fieldwise.audit.tally import Tally
from fieldwise.data.columns import Column
from fieldwise.data.kinds.numeric.views import RAW
from fieldwise.serving.bundle import Bundle
from fieldwise.stats.statistics import Statistics
from pipelines.key_filter import KeyFilter
from pipelines.keys import NO_KEY, key_text
from pipelines.log_findings import TASK_OUTPUT, digest_batch, findings_batch, merge_findings
from pipelines.scoring import BundleOnWorkers
from pipelines.sources.parquet_files import ParquetFiles
from pipelines.sources.parquet_reader import Wanted
from pipelines.spark.scan import Batches, Table

PACKED_BATCH_BYTES = 8 << 20

_PACKED = pa.schema([("key", pa.string()), ("values", pa.binary())])
_ROW_COUNT = Check("", "")  # a task counts the log's rows as a finding under this name


@dataclass(frozen=True)
class ServingLog:
    table: Table
    columns: LogColumns
    is_text: bool  # CSV or JSON, which lose the types of the offline table


@dataclass(frozen=True)
class LogCounts:
    """All that Spark finds out about a serving log."""

    rows: int
    findings: Findings
    join: JoinCounts | None  # None if the log was not compared with an offline table


@dataclass(frozen=True)
class _Joined:
    counts: JoinCounts
    paired_rows: int  # those whose key occurs exactly once in each table
    differing_rows: int  # the paired rows whose digests differ
    differing_keys: DataFrame


@dataclass(frozen=True)
class _RawReader:
    """Reads the keys and the raw values of the log or of the offline table. It is sent to Spark's tasks."""

    bundle: BundleOnWorkers
    key: Sequence[str]
    raw: Mapping[str, str]  # the column of each field
    types_to_restore: Mapping[str, pa.DataType]  # by column

    def restored(self, blocks: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for block in blocks:
            yield restore_types(block, self.types_to_restore) if self.types_to_restore else block

    def digests(self, block: pa.Table, keys: Column) -> pa.RecordBatch:
        return digest_batch(keys, digest_rows(self.bundle.load().statistics, self._fields(block), len(block)))

    def digest_task(self, _: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in self.restored(blocks):
            yield self.digests(block, key_text(block, self.key))

    def packed_rows(self, table: Table, numeric: Collection[str], wanted: KeyFilter) -> DataFrame:
        """Scan the table for the rows that pass the filter, and return their keys and their packed values."""
        if isinstance(table, ParquetFiles):
            # This reader can skip a row group after reading only its keys.
            table = replace(table, wanted=Wanted(self.key, lambda rows: wanted.passes(key_text(rows, self.key))))
        return table.scan([*self.key, *self.raw.values()], numeric).map(partial(self._pack_task, wanted), _PACKED)

    def _pack_task(self, wanted: KeyFilter, _: int, blocks: Iterator[pa.Table]) -> Batches:
        batch_rows = max(1, PACKED_BATCH_BYTES // (BYTES_PER_FIELD * len(self.raw)))
        for block in self.restored(blocks):
            rows = block.filter(wanted.passes(key_text(block, self.key)))
            for start in range(0, len(rows), batch_rows):
                batch = rows.slice(start, batch_rows)
                values = pack_rows(self.bundle.load().statistics, self._fields(batch))
                yield pa.record_batch([key_text(batch, self.key), values], schema=_PACKED)

    def _fields(self, block: pa.Table) -> dict[str, Column]:
        return {name: block[column] for name, column in self.raw.items()}


def count_mismatches(
    log: ServingLog, offline: Table | None, key: Sequence[str], bundle: Bundle, score_tolerance: float
) -> LogCounts:
    """Run every check that the log allows. `key` has the offline table's names for the key columns."""
    stats = bundle.statistics
    columns = log.columns
    fields = list(columns.raw)
    on_workers = BundleOnWorkers.of(bundle)
    # A key stays as it is written, even if it is also a numeric field.
    log_numeric = set(columns.numeric_columns(stats)) - set(columns.key)
    offline_numeric = set(stats.read_as_numbers) - set(key)

    offline_scan = offline.scan([*key, *fields], offline_numeric) if offline else None
    types_to_restore = _offline_types(stats, columns, key, offline_scan.schema) if offline_scan and log.is_text else {}
    log_reader = _RawReader(on_workers, columns.key, columns.raw, types_to_restore)
    offline_reader = _RawReader(on_workers, key, {name: name for name in fields}, types_to_restore={})

    with ExitStack() as cleanup:
        log_scan = log.table.scan(columns.all_columns(stats), log_numeric)
        check_task = partial(_check_task, log_reader, columns, score_tolerance)
        checked = _persist(log_scan.map(check_task, TASK_OUTPUT), cleanup)
        findings = merge_findings(checked)
        rows = findings.pop(_ROW_COUNT, Finding()).rows
        if offline is None or offline_scan is None:
            return LogCounts(rows, findings, join=None)

        joined = _join_digests(checked, offline_scan.map(offline_reader.digest_task, TASK_OUTPUT), cleanup)
        if joined.differing_rows:
            wanted = KeyFilter.of(joined.differing_keys)
            cleanup.callback(wanted.destroy)
            pairs = (
                log_reader.packed_rows(log.table, log_numeric, wanted)
                .toDF("key", "logged")
                .join(joined.differing_keys, "key", "semi")
                .join(offline_reader.packed_rows(offline, offline_numeric, wanted), "key", "inner")
            )
            findings.update(_compare_pairs(pairs, on_workers, fields))

    # Rows with equal digests were compared too, though no task counted them.
    for name in fields:
        findings.setdefault(Check(name, RAW), Finding()).rows = joined.paired_rows
    return LogCounts(rows, findings, joined.counts)


def _offline_types(
    stats: Statistics, columns: LogColumns, key: Sequence[str], offline: pa.Schema
) -> dict[str, pa.DataType]:
    """Return the types that the numeric fields and the key have offline, by the log's names for them."""
    log_column_of = {name: column for name, column in columns.raw.items() if name in stats.numeric}
    log_column_of.update(zip(key, columns.key, strict=True))
    return {column: offline.field(name).type for name, column in log_column_of.items()}


def _check_task(
    reader: _RawReader, columns: LogColumns, score_tolerance: float, _: int, blocks: Iterator[pa.Table]
) -> Batches:
    """Yield the digests of the log's rows, if they have keys, and at the end the task's findings."""
    scorer = reader.bundle.load()
    tally = Tally(scorer.statistics)
    rows = 0
    for block in reader.restored(blocks):
        rows += len(block)
        keys = key_text(block, reader.key) if reader.key else pa.repeat(NO_KEY, len(block))
        check_block(tally, scorer, columns, block, keys, score_tolerance)
        if reader.key:
            yield reader.digests(block, keys)
    yield findings_batch({**tally.findings, _ROW_COUNT: Finding(rows)})


def _persist(rows: DataFrame, cleanup: ExitStack) -> DataFrame:
    cleanup.callback(rows.unpersist)
    return rows.persist(StorageLevel.DISK_ONLY)


def _join_digests(log: DataFrame, offline: DataFrame, cleanup: ExitStack) -> _Joined:
    """Group the rows of both tables by key. Unlike a real join, this does not multiply rows whose keys repeat."""
    from_log = log.select("key", "digest", F.lit(1).alias("logged"))
    from_offline = offline.select("key", "digest", F.lit(0).alias("logged"))
    by_key = (
        from_log.union(from_offline)
        .where(F.col("key") != NO_KEY)
        .groupBy("key")
        .agg(
            F.sum("logged").alias("log_rows"),
            F.sum(1 - F.col("logged")).alias("offline_rows"),
            (F.min("digest") != F.max("digest")).alias("digests_differ"),
        )
    )
    logged_keys = _persist(by_key.where("log_rows > 0"), cleanup)
    is_pair = F.expr("log_rows = 1 AND offline_rows = 1")
    differs = is_pair & F.col("digests_differ")
    (totals,) = logged_keys.agg(
        _total(F.when(F.col("offline_rows") > 0, F.col("log_rows"))).alias("matched"),
        _total(F.expr("log_rows > 1")).alias("repeated_in_log"),
        _total(F.expr("offline_rows > 1")).alias("repeated_offline"),
        _total(is_pair).alias("paired"),
        _total(differs).alias("differing"),
    ).collect()
    counts = JoinCounts(
        matched=totals.matched, repeated_in_log=totals.repeated_in_log, repeated_offline=totals.repeated_offline
    )
    return _Joined(counts, totals.paired, totals.differing, logged_keys.where(differs).select("key"))


def _total(values: SparkColumn) -> SparkColumn:
    """Sum numbers or booleans. The sum of no rows is 0, not null."""
    return F.coalesce(F.sum(values.cast("long")), F.lit(0))


def _compare_pairs(pairs: DataFrame, bundle: BundleOnWorkers, fields: Sequence[str]) -> Findings:
    """Find the fields that differ between the packed rows of the log and of the offline table."""

    def compare(batches: Batches) -> Batches:
        tally = Tally(bundle.load().statistics)
        for batch in batches:
            if batch.num_rows:
                compare_rows(tally, batch["key"], batch["logged"], batch["values"], fields)
        yield findings_batch(tally.findings)

    return merge_findings(pairs.mapInArrow(compare, from_arrow_schema(TASK_OUTPUT)))
