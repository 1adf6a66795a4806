"""The gates' verdicts, as they are stored, combined and printed."""

from collections.abc import Callable, Collection, Sequence
from typing import Self

from fieldwise.errors import GateError
from fieldwise.gates.names import Gate
from fieldwise.store.records import omitted_if_none
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict, read_verdict, store_verdict

MAX_PRINTED_CAUSES = 20
MAX_CAUSES_IN_AN_ERROR = 5
INDENT = " " * 8


class GateResult(Verdict):
    """A verdict under the name of its gate."""

    gate: Gate
    day: str | None = None  # the day that it is about, if any

    @classmethod
    def of(cls, gate: Gate, verdict: Verdict) -> Self:
        return cls(
            gate=gate,
            passed=verdict.passed,
            failed_fields=verdict.failed_fields,
            causes=verdict.causes,
            rows_checked=verdict.rows_checked,
            data_docs=verdict.data_docs,
        )

    def about(self, day: str | None) -> Self:
        """Return this result as one about `day`."""
        return self.model_copy(update={"day": day})

    def reasons(self) -> str:
        """Return the first few causes as one clause, for an error message."""
        reasons = []
        for name, cause in list(self.causes.items())[:MAX_CAUSES_IN_AN_ERROR]:
            reasons.append(f"{name}: {cause}" if name in self.failed_fields else cause)
        return "; ".join(reasons)


class GateSummary(Verdict):
    """The verdict of several gates together. A gate that failed but was overruled does not count against it.

    `rows_checked` and `data_docs` are those of the first gate that counts against it, or else of the parity audit.
    """

    failed_gates: list[Gate]
    overruled: list[Gate]
    gates: list[GateResult]


class Refusal(GateSummary):
    """The verdict of gates that stop a job before it has a model."""

    published: bool = False
    day: str | None = omitted_if_none()  # the first day that failed


def ensure_verdict(gate: Gate, stage: Stage, judge: Callable[[str], Verdict]) -> GateResult:
    """Return the gate's stored verdict. If there is none, store that of `judge`, which is given the folder."""
    folder = stage.first_finished()
    if folder is None:
        with stage.attempt() as folder:
            store_verdict(folder, judge(folder))
    return GateResult.of(gate, read_verdict(folder))


def failures(results: Sequence[GateResult]) -> list[GateResult]:
    return [result for result in results if not result.passed]


def parity_result(results: Sequence[GateResult]) -> GateResult:
    return next(result for result in results if result.gate is Gate.PARITY)


def summarise_gates(results: Sequence[GateResult], overruled: Collection[Gate] = ()) -> GateSummary:
    """Combine the results into one verdict."""
    failed = [result for result in failures(results) if result.gate not in overruled]
    failed_fields: list[str] = []
    causes: dict[str, list[str]] = {}
    for result in failed:
        failed_fields += result.failed_fields
        for name, cause in result.causes.items():
            causes.setdefault(name, []).append(cause)
    leading = failed[0] if failed else parity_result(results)
    return GateSummary(
        passed=not failed,
        failed_fields=list(dict.fromkeys(failed_fields)),
        causes={name: "; ".join(texts) for name, texts in causes.items()},
        rows_checked=leading.rows_checked,
        data_docs=leading.data_docs,
        failed_gates=list(dict.fromkeys(result.gate for result in failed)),
        overruled=sorted(overruled),
        gates=list(results),
    )


def refusal(message: str, results: Sequence[GateResult]) -> GateError:
    """Return the error that stops a job before it has a model. At least one of `results` has failed."""
    failed_days = [result.day for result in failures(results) if result.day]
    return GateError(message, Refusal(**dict(summarise_gates(results)), day=min(failed_days, default=None)))


def describe_verdict(title: str, verdict: Verdict) -> list[str]:
    """Return the lines that a command prints: the outcome, and then each cause."""
    outcome = "passed" if verdict.passed else "FAILED"
    lines = [f"{title + ':':7} {outcome} on {verdict.rows_checked:,} rows"]
    causes = list(verdict.causes.items())
    lines += [f"{INDENT}{name}: {cause}" for name, cause in causes[:MAX_PRINTED_CAUSES]]
    if len(causes) > MAX_PRINTED_CAUSES:
        lines.append(f"{INDENT}and {len(causes) - MAX_PRINTED_CAUSES:,} more; see --json")
    return lines
