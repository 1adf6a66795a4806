"""Verdicts as they are stored and printed."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

from fieldwise.errors import GateError
from fieldwise.store.stages import Stage, read_manifest, relative, resolve, write_manifest

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict

PRINTED_CAUSES = 20
CAUSES_IN_AN_ERROR = 5


@dataclass(frozen=True)
class GateResult:
    """A stored verdict, under the name of its gate."""

    gate: str
    passed: bool
    failed_fields: list[str]
    causes: dict[str, str]
    rows_checked: int
    data_docs: str
    day: str | None = None  # the one that it is about, if any

    @classmethod
    def of(cls, gate: str, verdict: dict[str, Any]) -> Self:
        return cls(gate, **{field.name: verdict[field.name] for field in fields(cls) if field.name in verdict})

    def reasons(self) -> str:
        causes = list(self.causes.items())[:CAUSES_IN_AN_ERROR]
        return "; ".join(f"{name}: {cause}" if name in self.failed_fields else cause for name, cause in causes)


def ensure_verdict(gate: str, stage: Stage, judge: Callable[[str], "Verdict"]) -> GateResult:
    """`judge` is given a folder, and is called only if the stage has no verdict yet."""
    if finished := stage.finished():
        return GateResult.of(gate, read_verdict(finished[0]))
    with stage.attempt() as folder:
        store_verdict(folder, judge(folder))
    return GateResult.of(gate, read_verdict(folder))


def summarise_gates(results: Sequence[GateResult], overruled: Sequence[str] = ()) -> dict[str, Any]:
    """The keys of one verdict for all of them together, and each by itself under `gates`."""
    failed = [result for result in results if not result.passed and result.gate not in overruled]
    causes: dict[str, str] = {}
    for result in failed:
        for name, cause in result.causes.items():
            causes[name] = f"{causes[name]}; {cause}" if name in causes else cause
    summary = {
        "passed": not failed,
        "failed_gates": list(dict.fromkeys(result.gate for result in failed)),
        "failed_fields": list(dict.fromkeys(name for result in failed for name in result.failed_fields)),
        "causes": causes,
        "overruled": list(overruled),
        "gates": [asdict(result) for result in results],
    }
    if failed:
        summary |= {"rows_checked": failed[0].rows_checked, "data_docs": failed[0].data_docs}
    return summary


def refusal(message: str, results: Sequence[GateResult]) -> GateError:
    """For gates that stop a job before it has a model."""
    days = sorted(result.day for result in results if result.day and not result.passed)
    return GateError(message, summarise_gates(results) | {"published": False} | ({"day": days[0]} if days else {}))


def store_verdict(folder: str, verdict: "Verdict", **details: Any) -> None:
    write_manifest(folder, asdict(verdict) | {"data_docs": relative(folder, verdict.data_docs)} | details)


def read_verdict(folder: str) -> dict[str, Any]:
    verdict = {key: value for key, value in read_manifest(folder).items() if key != "format_version"}
    return verdict | {"data_docs": resolve(folder, verdict["data_docs"])}


def describe_verdict(title: str, result: dict[str, Any]) -> list[str]:
    causes = [f"        {name}: {cause}" for name, cause in result["causes"].items()]
    more = [f"        and {len(causes) - PRINTED_CAUSES:,} more; see --json"] if len(causes) > PRINTED_CAUSES else []
    head = f"{title + ':':7} {'passed' if result['passed'] else 'FAILED'} on {result['rows_checked']:,} rows"
    return [head, *causes[:PRINTED_CAUSES], *more]
