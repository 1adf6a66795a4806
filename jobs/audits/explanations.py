"""Turn the counts of a serving log's checks into results for people: where the fault is, its cause, and examples."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from fieldwise.audit.causes import find_cause
from fieldwise.audit.causes.cause import STALE, Cause
from fieldwise.audit.findings import Check, Evidence, Findings
from fieldwise.audit.log_results import CheckResult, Example, ExampleValue, FailedCheck, Fault, TransformExample
from fieldwise.config.run_config import Config
from fieldwise.data.kinds.numeric.views import RAW
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import SCORE, STATS_ID
from fieldwise.store import layout, storage
from pipelines.keys import key_parts

_FAULT_DESCRIPTIONS: dict[Fault, str] = {
    "raw": "the raw value differs from the offline table's",
    "transform": "a right raw value is transformed wrongly",
    "stale": "stale statistics",
    "score": "a wrong score from right inputs",
}


def explain_findings(config: Config, stats: Statistics, findings: Findings) -> list[CheckResult]:
    """Return a result for every check. Those with wrong rows are `FailedCheck`s."""
    other_statistics = cache(partial(_load_other_statistics, config.output, stats))
    results = []
    for check in _in_serving_order(stats, findings):
        finding = findings[check]
        result = CheckResult(
            field=check.field,
            view=check.view,
            rows_checked=finding.rows,
            missing_mismatches=finding.missing_mismatches,
            value_mismatches=finding.value_mismatches,
            cause="",
        )
        if finding.evidence:
            cause = find_cause(stats, check, finding.evidence, other_statistics)
            result = FailedCheck(
                **result.model_dump(exclude={"cause"}),
                cause=_describe_failure(stats, findings, check, cause),
                fault=_fault(check, cause),
                cause_code=cause.code,
                examples=_examples(check, finding.evidence, config.key, config.audit.examples),
            )
        results.append(result)
    return results


def _in_serving_order(stats: Statistics, findings: Findings) -> list[Check]:
    """Put the statistics' id first, then each field with its raw value before its other views, and the score last."""
    position = {name: index for index, name in enumerate([STATS_ID, *stats.fields, SCORE])}
    return sorted(findings, key=lambda check: (position[check.field], check.view != RAW, check.view))


def _load_other_statistics(output: str, stats: Statistics) -> list[Statistics]:
    folder = layout.STATS.folder_in(output)
    stored = []
    for name in storage.children(folder):
        with suppress(InputError):  # those that are unfinished or damaged would only have given a hint
            stored.append(Statistics.load(f"{folder}/{name}"))
    return [other for other in stored if other.id != stats.id]


def _is_transform(check: Check) -> bool:
    return check.view not in (RAW, SCORE, STATS_ID)


def _shows_input(stats: Statistics, check: Check) -> bool:
    """Whether a right value in this check shows that the model got the right input."""
    return _is_transform(check) and check.view in ("z", stats.kind_of(check.field).block_view)


def _fault(check: Check, cause: Cause) -> Fault:
    if check.view == RAW:
        return "raw"
    if check.view == SCORE:
        return "score"
    return "stale" if cause.code == STALE else "transform"


def _describe_failure(stats: Statistics, findings: Findings, check: Check, cause: Cause) -> str:
    """Write a sentence of the form "FAULT (`z`, 3 of 400 rows): CAUSE"."""
    finding = findings[check]
    extent = f"{finding.missing_mismatches + finding.value_mismatches:,} of {finding.rows:,} rows"
    if _is_transform(check):
        extent = f"`{check.view}`, {extent}"
    description = f"{_describe_fault(stats, findings, check.field, _fault(check, cause))} ({extent})"
    return f"{description}: {cause.text}" if cause.text else description


def _describe_fault(stats: Statistics, findings: Findings, field: str, fault: Fault) -> str:
    """Avoid calling the earlier steps right where the audit has shown otherwise, or could not check them."""
    if fault == "transform":
        raw_finding = findings.get(Check(field, RAW))
        if raw_finding and raw_finding.evidence:
            return "a column does not follow from the logged raw value"
    if fault == "score":
        fields_with_inputs = {check.field for check in findings if _shows_input(stats, check)}
        if not fields_with_inputs.issuperset(stats.fields):
            return "a wrong score for the logged raw values; the log lacks the inputs that would tell why"
    return _FAULT_DESCRIPTIONS[fault]


def _examples(check: Check, evidence: Evidence, key: Sequence[str], count: int) -> list[Example]:
    examples = []
    for row, key_text in enumerate(evidence.keys[:count]):
        example = Example(
            key=key_parts(key_text, key),
            logged=_example_value(evidence.logged[row]),
            expected=_example_value(evidence.expected[row]),
        )
        if _is_transform(check):
            example = TransformExample(**dict(example), raw=_example_value(evidence.raw[row]))
        examples.append(example)
    return examples


def _example_value(value: float | str) -> ExampleValue:
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return None if math.isnan(value) else str(value)
