"""`fieldwise audit --serving-log`"""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from typing import Any

from expectations.serving_log import judge_log
from fieldwise.audit.causes import find_cause
from fieldwise.audit.findings import Evidence, Finding
from fieldwise.audit.serving_log import LogColumns
from fieldwise.config.settings import AuditSettings
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError, listing
from fieldwise.serving.bundle import Bundle
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import ID, RAW, SCORE, STATS_ID
from fieldwise.store import storage
from fieldwise.store.stages import Stage
from jobs.gates.verdicts import read_verdict, store_verdict
from jobs.workspace import Workspace
from pipelines.keys import key_parts
from pipelines.log_audit import Findings, LogAudit, audit_log
from pipelines.sources.snapshot import holds_nothing, pin_like
from pipelines.sources.source import open_table, with_omitted_nulls
from pipelines.spark.session import spark_errors

FORMAT_VERSION = 1
_NAME = r"""('([^'\\]|\\.)*'|"[^"]*")"""  # as `repr` quotes it
_FAULTS = {
    "raw": "the raw value differs from the offline table's",
    "transform": "a right raw value is transformed wrongly",
    "stale": "stale statistics",
    "score": "a wrong score from right inputs",
}

log = logging.getLogger(__name__)


def audit_serving_log(workspace: Workspace, bundle: Bundle, location: str) -> dict[str, Any]:
    config, stats = workspace.config, bundle.statistics
    audited, names = _count(workspace, bundle, storage.absolute(location)) or (LogAudit(0, {}, None), None)
    due = len(names.checks) + len(names.raw) * bool(audited.join) if names else 0
    stored = cache(lambda: _other_statistics(config.output, stats))
    order = {name: place for place, name in enumerate([STATS_ID, *stats.fields, SCORE])}
    lines = [
        _line(stats, audited.findings, name, view, stored)
        for name, view in sorted(audited.findings, key=lambda pair: (order[pair[0]], pair[1] != RAW, pair[1]))
    ]
    findings = [
        line | {"examples": _examples(line, evidence, config.key)[: config.audit.examples]}
        for line in lines
        if (evidence := audited.findings[line["field"], line["view"]].evidence)
    ]
    join, checked = audited.join, Counter(line["view"] for line in lines)
    with Stage(config.output, "log_audits", FORMAT_VERSION, bundle.id, location).attempt() as folder:
        verdict = judge_log(lines, due, audited.rows, join, config.audit.min_coverage, folder)
        store_verdict(
            folder, verdict, stats_id=stats.id, checked=checked, join=join and asdict(join), findings=findings
        )
    return read_verdict(folder)


def _count(workspace: Workspace, bundle: Bundle, location: str) -> tuple[LogAudit, LogColumns] | None:
    """None for a log without rows."""
    config, stats = workspace.config, bundle.statistics
    if holds_nothing(location):
        return None
    snapshot = pin_like(config.source, location, config.audit.format)
    with _hiding_values(config.audit):
        table = open_table(workspace.spark, snapshot)
        if not table.columns:
            return None
    names = LogColumns.find(stats, config.key, config.audit, table.columns, omits_nulls=snapshot.format == "json")
    # Without a key, nothing would tell a raw value that is null from one under another name.
    required = names.key or names.raw.values()
    table = with_omitted_nulls(table, snapshot, [column for column in names.all(stats) if column not in required])
    require_columns(dict.fromkeys(names.all(stats)), table.columns, f"{location} (see `audit.rename`)")
    _check_scope(stats, names, bool(config.key))
    with _hiding_values(config.audit):
        offline = workspace.table if config.key else None
        offline_columns = offline.columns if offline else []
    if offline:
        require_columns(dict.fromkeys([*config.key, *names.raw]), offline_columns, "the source")
    log.info("Auditing the serving log")
    is_text = snapshot.format in ("json", "csv")
    with _hiding_values(config.audit):
        audited = audit_log(table, names, is_text, offline, config.key, bundle, config.audit.score_tolerance)
    snapshot.check_unchanged()
    return (audited, names) if audited.rows else None


@contextmanager
def _hiding_values(settings: AuditSettings) -> Iterator[None]:
    """With `examples: 0`, an error from reading rows keeps only what is known to hold no value."""
    if settings.examples:
        yield
        return
    try:
        with spark_errors():
            yield
    except InputError as error:
        raise InputError(
            f"{_without_values(str(error))}. Correct that, or set `audit.examples` above 0 for the whole message."
        ) from None


def _without_values(message: str) -> str:
    if found := re.match(rf"Column {_NAME} has [\d,]+ of [\d,]+ values read that .*?(?=, such as )", message):
        return found[0]
    if found := re.match(rf"Column {_NAME}", message):
        return f"{found[0]} holds values that cannot be read"
    if found := re.match(r"In (.+?): (Column .*)", message):
        return f"In {found[1]}: {_without_values(found[2])}"
    if found := re.match(r"Cannot read .*?(?=: )|A line of JSON is malformed or cut short", message):
        return found[0]
    return "The log or the source cannot be read"


def _check_scope(stats: Statistics, names: LogColumns, has_key: bool) -> None:
    """Say what a pass will not vouch for."""
    if not names.raw:
        raise InputError("There is nothing to audit: `audit.rename` says that no raw value is logged.")
    if not_logged := [name for name in stats.fields if name not in names.raw]:
        unchecked = "" if names.score else ", and neither is the score"
        log.warning(
            "`audit.rename` says that %s is not logged, so that is not checked%s.", listing(not_logged), unchecked
        )
    if not has_key and not names.checks:
        raise InputError("There is nothing to audit: the config has no `key`, and the log holds only raw values.")
    if not has_key:
        log.warning("The config has no `key`, so the logged raw values are not compared with the offline table.")
    if not names.checks:
        log.warning("The log holds only raw values. If it has more, name the columns under `audit.patterns`.")
    for view, columns in names.views.items():
        fields = stats.categorical if view == ID else stats.numeric
        if absent := [name for name in fields if name in names.raw and name not in columns]:
            log.warning("The log has no %s for %s, so that is not checked.", view, listing(absent))


def _other_statistics(output: str, stats: Statistics) -> list[Statistics]:
    found = []
    for name in storage.children(f"{output}/stats"):
        with suppress(InputError):  # unfinished or damaged, and only ever a hint
            found.append(Statistics.load(f"{output}/stats/{name}"))
    return [other for other in found if other.id != stats.id]


def _line(
    stats: Statistics, findings: Findings, name: str, view: str, stored: Callable[[], Sequence[Statistics]]
) -> dict[str, Any]:
    finding = findings[name, view]
    counts = {"missing_mismatches": finding.missing_mismatches, "value_mismatches": finding.value_mismatches}
    line = {"field": name, "view": view, "rows_checked": finding.rows, **counts, "cause": ""}
    if not finding.evidence:
        return line
    cause = find_cause(stats, name, view, finding.evidence, stored)
    fault = view if view in (RAW, SCORE) else "stale" if cause.code == "stale" else "transform"
    column = "" if view in (RAW, SCORE, STATS_ID) else f"`{view}`, "
    extent = f"{column}{sum(counts.values()):,} of {finding.rows:,} rows"
    text = f"{_describe_fault(stats, findings, name, fault)} ({extent})"
    return line | {"fault": fault, "cause_code": cause.code, "cause": f"{text}: {cause.text}" if cause.text else text}


def _describe_fault(stats: Statistics, findings: Findings, name: str, fault: str) -> str:
    """Call a value right only if it was checked and found so."""
    if fault == "transform" and findings.get((name, RAW), Finding()).evidence:
        return "a column does not follow from the logged raw value"
    shown = {field for field, view in findings if view in ("input", "z", ID)} if fault == SCORE else None
    if shown is not None and not shown >= {*stats.fields}:
        return "a wrong score for the logged raw values; the log lacks the inputs that would tell why"
    return _FAULTS[fault]


def _examples(line: dict[str, Any], evidence: Evidence, key: Sequence[str]) -> list[dict[str, Any]]:
    keys = [{"key": key_parts(text, key)} for text in evidence.keys]
    columns = {"logged": evidence.found, "expected": evidence.expected}
    if line["view"] not in (RAW, SCORE, STATS_ID):
        columns["raw"] = evidence.given
    return [
        own | {name: _for_json(values[place]) for name, values in columns.items()} for place, own in enumerate(keys)
    ]


def _for_json(value: Any) -> Any:
    return value if not isinstance(value, float) or math.isfinite(value) else None if math.isnan(value) else str(value)
