"""The audit of a serving log: open it, let Spark count its mismatches, explain them, and store the verdict."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from expectations.serving_log import judge_log
from fieldwise.audit.log_columns import LogColumns
from fieldwise.audit.log_results import FailedCheck, LogAudit
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError, listing
from fieldwise.serving.bundle import Bundle
from fieldwise.stats.statistics import Statistics
from fieldwise.store import layout, storage
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import store_verdict
from jobs.audits.explanations import explain_findings
from jobs.audits.redaction import hiding_values
from jobs.workspace import Workspace
from pipelines.log_audit import LogCounts, ServingLog, count_mismatches
from pipelines.sources.snapshot import Snapshot, holds_nothing, pin_like
from pipelines.sources.source import open_table, with_omitted_nulls
from pipelines.spark.scan import Table

log = logging.getLogger(__name__)


class _Counted(NamedTuple):
    counts: LogCounts
    expected_checks: int  # from the log's columns alone, so that a check which was never made is noticed


_EMPTY_LOG = _Counted(LogCounts(rows=0, findings={}, join=None), expected_checks=0)


def audit_serving_log(workspace: Workspace, bundle: Bundle, location: str) -> LogAudit:
    config = workspace.config
    counts, expected_checks = _count(workspace, bundle, storage.absolute(location))
    results = explain_findings(config, bundle.statistics, counts.findings)
    with Stage(config.output, layout.LOG_AUDITS, bundle.id, location).attempt() as folder:
        verdict = judge_log(results, expected_checks, counts.rows, counts.join, config.audit.min_coverage, folder)
        audit = LogAudit(
            **dict(verdict),
            stats_id=bundle.statistics.id,
            checked=Counter(result.view for result in results),
            join=counts.join,
            findings=[result for result in results if isinstance(result, FailedCheck)],
        )
        store_verdict(folder, audit)
    return audit


def _count(workspace: Workspace, bundle: Bundle, location: str) -> _Counted:
    config = workspace.config
    if holds_nothing(location):
        return _EMPTY_LOG
    snapshot = pin_like(config.source, location, config.audit.format)
    serving_log = _open_log(workspace, bundle.statistics, snapshot, location)
    if serving_log is None:
        return _EMPTY_LOG
    columns = serving_log.columns
    _check_scope(bundle.statistics, columns)
    offline = _open_offline_table(workspace, list(columns.raw)) if config.key else None

    log.info("Auditing the serving log")
    with hiding_values(config.audit):
        counts = count_mismatches(serving_log, offline, config.key, bundle, config.audit.score_tolerance)
    snapshot.check_unchanged()
    if not counts.rows:
        return _EMPTY_LOG
    raw_checks = len(columns.raw) if counts.join else 0
    return _Counted(counts, len(columns.checks) + raw_checks)


def _open_log(workspace: Workspace, stats: Statistics, snapshot: Snapshot, location: str) -> ServingLog | None:
    """Find the log's columns, and refuse it if a needed one is absent. Return None if it has no columns at all."""
    config = workspace.config
    with hiding_values(config.audit):
        table = open_table(workspace.spark, snapshot)
        if not table.columns:
            return None
    columns = LogColumns.find(stats, config.key, config.audit, table.columns, omits_nulls=snapshot.format == "json")
    needed = columns.all_columns(stats)
    # Without a key, nothing would tell a raw value that is always null from one that is logged under another name.
    never_omitted = columns.key or columns.raw.values()
    table = with_omitted_nulls(table, snapshot, [column for column in needed if column not in never_omitted])
    require_columns(dict.fromkeys(needed), table.columns, f"{location} (see `audit.rename`)")
    return ServingLog(table, columns, is_text=snapshot.format in ("json", "csv"))


def _open_offline_table(workspace: Workspace, fields: Sequence[str]) -> Table:
    with hiding_values(workspace.config.audit):
        table = workspace.table
        present = table.columns
    require_columns(dict.fromkeys([*workspace.config.key, *fields]), present, "the source")
    return table


def _check_scope(stats: Statistics, columns: LogColumns) -> None:
    """Refuse a log in which nothing can be checked, and warn of whatever a pass will not vouch for."""
    if not columns.raw:
        raise InputError("There is nothing to audit: `audit.rename` says that no raw value is logged.")
    if not_logged := [name for name in stats.fields if name not in columns.raw]:
        about_score = "" if columns.score else ", and neither is the score"
        log.warning(
            "`audit.rename` says that %s is not logged, so that is not checked%s.", listing(not_logged), about_score
        )
    if not columns.key and not columns.checks:
        raise InputError("There is nothing to audit: the config has no `key`, and the log holds only raw values.")
    if not columns.key:
        log.warning("The config has no `key`, so the logged raw values are not compared with the offline table.")
    if not columns.checks:
        log.warning("The log holds only raw values. If it has more, name the columns under `audit.patterns`.")
    for view, logged_fields in columns.views.items():
        fields = [name for name in stats.fields if view in stats.kind_of(name).views]
        if absent := [name for name in fields if name in columns.raw and name not in logged_fields]:
            log.warning("The log has no %s for %s, so that is not checked.", view, listing(absent))
