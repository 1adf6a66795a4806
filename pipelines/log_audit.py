"""Check a serving log by itself, and against the offline table.

One scan of each yields a digest a row, and only those are joined. If some differ, a second scan of each brings just
those rows together, to find the fields. The number of passes does not depend on the fields or the faults.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast, StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from fieldwise.audit.findings import EVIDENCE_ROWS, MIN_TWIN_ROWS, Evidence, Finding, Tally
from fieldwise.audit.raw_rows import compare_rows, digest_rows, pack_rows
from fieldwise.audit.serving_log import LogColumns, as_offline, check_block
from fieldwise.data.columns import Column
from fieldwise.serving.bundle import Bundle
from fieldwise.stats.views import RAW
from pipelines.keys import NO_KEY, key_text
from pipelines.scoring import BundleOnWorkers
from pipelines.sources.parquet_files import ParquetFiles, Wanted
from pipelines.spark.scan import Batches, Table

KEY_SLOTS = 1 << 26
PACKED_BYTES = 8 << 20

_COUNTS = ("rows", "missing_mismatches", "value_mismatches")
# A line is either a row's key with its digest, or one task's finding.
_LINES = pa.schema(
    [("key", pa.string()), ("digest", pa.int64()), ("field", pa.string()), ("view", pa.string())]
    + [(name, pa.int64()) for name in (*_COUNTS, "evidence_rows")]
    + [("evidence", pa.string())]
)
_ALL_ROWS = ("", "")  # the finding that only counts the log's rows
_PACKED = pa.schema([("key", pa.string()), ("values", pa.binary())])

Findings = dict[tuple[str, str], Finding]


@dataclass(frozen=True)
class Join:
    matched: int  # log rows whose key is offline
    repeated_in_log: int  # keys
    repeated_offline: int  # of the logged keys


@dataclass(frozen=True)
class LogAudit:
    rows: int
    findings: Findings
    join: Join | None


@dataclass(frozen=True)
class _KeyFilter:
    """A bit for each slot of a key's checksum, so that few rows but the wanted ones leave the task that read them."""

    bits: Broadcast[NDArray[np.uint8]]

    @classmethod
    def of(cls, keys: DataFrame) -> Self:
        used = keys.select((F.crc32("key") % KEY_SLOTS).cast("int")).distinct().toArrow()
        bits = np.zeros(KEY_SLOTS, bool)
        bits[used.column(0).to_numpy()] = True
        return cls(keys.sparkSession.sparkContext.broadcast(np.packbits(bits, bitorder="little")))

    def passes(self, keys: Column) -> NDArray[np.bool_]:
        slots = np.fromiter(map(zlib.crc32, keys.cast(pa.binary()).to_pylist()), np.int64, len(keys)) % KEY_SLOTS
        return (self.bits.value[slots >> 3] >> (slots & 7) & 1).astype(bool)


@dataclass(frozen=True)
class _Side:
    bundle: BundleOnWorkers
    key: Sequence[str]
    raw: Mapping[str, str]
    types: Mapping[str, pa.DataType]  # to be restored

    def read(self, blocks: Iterator[pa.Table]) -> Iterator[pa.Table]:
        return (as_offline(block, self.types) if self.types else block for block in blocks)

    def fields(self, block: pa.Table) -> dict[str, Column]:
        return {name: block[column] for name, column in self.raw.items()}

    def digests(self, block: pa.Table, keys: Column) -> pa.RecordBatch:
        columns = {"key": keys, "digest": digest_rows(self.bundle.load().statistics, self.fields(block), len(block))}
        return pa.record_batch([columns.get(f.name, pa.nulls(len(block), f.type)) for f in _LINES], schema=_LINES)

    def all_digests(self, _: int, blocks: Iterator[pa.Table]) -> Batches:
        return (self.digests(block, key_text(block, self.key)) for block in blocks)

    def packed(self, table: Table, numeric: Collection[str], wanted: _KeyFilter) -> DataFrame:
        def pack(_: int, blocks: Iterator[pa.Table]) -> Batches:
            for block in self.read(blocks):
                block = block.filter(wanted.passes(key_text(block, self.key)))
                for start in range(0, len(block), step := max(1, PACKED_BYTES // (8 * len(self.raw)))):
                    part = block.slice(start, step)
                    values = pack_rows(self.bundle.load().statistics, self.fields(part))
                    yield pa.record_batch([key_text(part, self.key), values], schema=_PACKED)

        if isinstance(table, ParquetFiles):
            table = replace(table, wanted=Wanted(self.key, lambda rows: wanted.passes(key_text(rows, self.key))))
        return table.scan([*self.key, *self.raw.values()], numeric).map(pack, _PACKED)


def audit_log(
    log: Table,
    names: LogColumns,
    is_text: bool,
    offline: Table | None,
    key: Sequence[str],
    bundle: Bundle,
    score_tolerance: float,
) -> LogAudit:
    stats, shared, fields = bundle.statistics, BundleOnWorkers.of(bundle), list(names.raw)
    # A key stays as written even if it is also a numeric field.
    numbers, numeric = set(names.numbers(stats)) - set(names.key), set(stats.numeric) - set(key)
    offline_scan = offline.scan([*key, *fields], numeric) if offline else None
    in_log = {name: column for name, column in names.raw.items() if name in stats.numeric}
    in_log |= dict(zip(key, names.key, strict=True))
    types = {own: offline_scan.schema.field(name).type for name, own in in_log.items() if offline_scan and is_text}
    logged, stored = _Side(shared, names.key, names.raw, types), _Side(shared, key, {name: name for name in fields}, {})

    with ExitStack() as kept:
        checked = log.scan(names.all(stats), numbers).map(partial(_check, logged, names, score_tolerance), _LINES)
        findings = _merge_findings(_keep(checked, kept))
        rows = findings.pop(_ALL_ROWS, Finding()).rows
        if offline is None or offline_scan is None:
            return LogAudit(rows, findings, None)
        join, compared, differing, count = _join(checked, offline_scan.map(stored.all_digests, _LINES), kept)
        if count:
            wanted = _KeyFilter.of(differing)
            kept.callback(wanted.bits.destroy)
            pairs = logged.packed(log, numbers, wanted).toDF("key", "logged").join(differing, "key", "semi")
            pairs = pairs.join(stored.packed(offline, numeric, wanted), "key", "inner")
            findings |= _compare_pairs(pairs, shared, fields)
    for name in fields:
        findings.setdefault((name, RAW), Finding()).rows = compared
    return LogAudit(rows, findings, join)


def _check(log: _Side, names: LogColumns, score_tolerance: float, _: int, blocks: Iterator[pa.Table]) -> Batches:
    scorer = log.bundle.load()
    tally, rows = Tally(scorer.statistics), 0
    for block in log.read(blocks):
        keys, rows = key_text(block, log.key) if log.key else pa.repeat(NO_KEY, len(block)), rows + len(block)
        check_block(tally, scorer, names, block, keys, score_tolerance)
        if log.key:
            yield log.digests(block, keys)
    yield _finding_lines(tally.findings | {_ALL_ROWS: Finding(rows)})


def _keep(rows: DataFrame, kept: ExitStack) -> DataFrame:
    kept.callback(rows.unpersist)
    return rows.persist(StorageLevel.DISK_ONLY)


def _join(logged: DataFrame, offline: DataFrame, kept: ExitStack) -> tuple[Join, int, DataFrame, int]:
    """The counts, how many rows pair up one to one, and the keys and the number of those that differ."""
    sides = [own.select("key", "digest", F.lit(n).alias("logged")) for own, n in ((logged, 1), (offline, 0))]
    by_key = (
        sides[0]
        .union(sides[1])
        .where(F.col("key") != NO_KEY)
        .groupBy("key")
        .agg(
            F.sum("logged").alias("in_log"),
            F.sum(1 - F.col("logged")).alias("offline"),
            (F.min("digest") != F.max("digest")).alias("differs"),
        )
    )
    by_key, is_pair = _keep(by_key.where("in_log > 0"), kept), F.expr("in_log = 1 AND offline = 1")
    differs = is_pair & F.col("differs")
    counts = [
        F.when(F.col("offline") > 0, F.col("in_log")),
        F.expr("in_log > 1"),
        F.expr("offline > 1"),
        is_pair,
        differs,
    ]
    *join, pairs, differing = (n or 0 for n in by_key.agg(*(F.sum(own.cast("long")) for own in counts)).collect()[0])
    return Join(*join), pairs, by_key.where(differs).select("key"), differing


def _compare_pairs(pairs: DataFrame, bundle: BundleOnWorkers, fields: Sequence[str]) -> Findings:
    def compare(batches: Batches) -> Batches:
        tally = Tally(bundle.load().statistics)
        for batch in filter(len, batches):
            compare_rows(tally, batch["key"], batch["logged"], batch["values"], fields)
        yield _finding_lines(tally.findings)

    return _merge_findings(pairs.mapInArrow(compare, from_arrow_schema(_LINES)))


def _finding_lines(findings: Findings) -> pa.RecordBatch:
    lines = [
        {"field": name, "view": view, "evidence": finding.evidence and finding.evidence.to_json()}
        | {count: getattr(finding, count) for count in (*_COUNTS, "evidence_rows")}
        for (name, view), finding in findings.items()
    ]
    return pa.RecordBatch.from_pylist(lines, _LINES)


def _merge_findings(lines: DataFrame) -> Findings:
    """Counts add up. Evidence comes from the tasks that have the most, until there is enough."""
    parts = F.sort_array(
        F.collect_list(F.when(F.col("evidence_rows") > 0, F.struct("evidence_rows", "evidence"))), False
    )
    most = F.slice(parts["evidence"], 1, F.when(F.max("evidence_rows") >= MIN_TWIN_ROWS, 1).otherwise(EVIDENCE_ROWS))
    merged = lines.where(F.col("view").isNotNull()).groupBy("field", "view").agg(*map(F.sum, _COUNTS), most)
    return {
        (name, view): Finding(rows, missing, values, reduce(add, map(Evidence.from_json, texts)) if texts else None)
        for name, view, rows, missing, values, texts in merged.collect()
    }
