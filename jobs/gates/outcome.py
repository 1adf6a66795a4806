"""What `run` and `promote` print about the gates and the bundle."""

from pydantic import SerializeAsAny

from fieldwise.data.tasks import Metrics
from fieldwise.gates.head_to_head import PairedMetrics
from fieldwise.gates.names import Gate
from fieldwise.gates.paired import Estimate
from jobs.gates.decision import Decision
from jobs.gates.verdicts import GateSummary, describe_verdict, failures, parity_result


class Outcome(GateSummary):
    """The gates' verdict on a bundle, and what became of the bundle."""

    report: str
    current_metrics: SerializeAsAny[PairedMetrics | Metrics | None]
    difference: dict[str, Estimate] | None
    notes: list[str]
    bundle: str
    backfill: bool
    published: bool


def outcome_of(decision: Decision, published: bool) -> Outcome:
    return Outcome(
        **dict(decision.gates),
        report=decision.candidate.audit.report,
        current_metrics=decision.standing.current_metrics,
        difference=decision.standing.difference,
        notes=list(decision.notes),
        bundle=decision.candidate.bundle.folder,
        backfill=decision.is_backfill,
        published=published,
    )


def describe_outcome(outcome: Outcome) -> str:
    """Describe the comparison, the audit, the other gates, and what became of the bundle."""
    lines = [
        *_comparison_lines(outcome),
        *describe_verdict("Audit", parity_result(outcome.gates)),
        *_gate_lines(outcome),
        f"Report: {outcome.report}",
        f"Bundle: {outcome.bundle} ({_bundle_state(outcome)})",
    ]
    return "\n".join(lines)


def _comparison_lines(outcome: Outcome) -> list[str]:
    lines = []
    if current := outcome.current_metrics:
        lines.append(f"Before: AUC {current.auc:.4f}, log loss {current.logloss:.4f} on the same valid rows")
    if outcome.difference:
        auc = outcome.difference["auc"]
        lines.append(f"Change: AUC {auc.value:+.4f} ({auc.low:+.4f} to {auc.high:+.4f})")
    lines += [f"Note:   {note}" for note in outcome.notes]
    return lines


def _gate_lines(outcome: Outcome) -> list[str]:
    results = [result for result in outcome.gates if result.gate is not Gate.PARITY]
    lines = []
    failed_gates = {result.gate for result in failures(results)}  # `drift` has a result for each day
    passed = dict.fromkeys(result.gate for result in results if result.gate not in failed_gates)
    if passed:
        lines.append(f"Gates:  passed {', '.join(passed)}")
    for result in failures(results):
        title = f"Gate {result.gate} ({result.day})" if result.day else f"Gate {result.gate}"
        heading, *causes = describe_verdict(title, result)
        if result.gate in outcome.overruled:
            heading += ", and was overruled"
        lines += [heading, *causes]
    return lines


def _bundle_state(outcome: Outcome) -> str:
    if outcome.published:
        return "published"
    return "a backfill, so not published" if outcome.backfill else "not published"
