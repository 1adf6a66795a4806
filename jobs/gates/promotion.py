"""Whether a bundle becomes the current one. `run` and `promote` share these gates, and the commit."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from fieldwise.data.target import Target, check_same_target
from fieldwise.errors import FieldwiseError, GateError, InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.store.releases import (
    WITHDRAWN,
    WITHOUT_FILES,
    Release,
    Releases,
    change_releases,
    current_of,
    with_current,
)
from fieldwise.store.stages import Stage, key_of, relative
from jobs.commands.audit import audit_bundle
from jobs.gates.incumbent import Incumbent
from jobs.gates.standing import PROMOTION, Standing, judge_standing
from jobs.gates.training_rows import packed_from
from jobs.gates.verdicts import GateResult, describe_verdict, ensure_verdict, summarise_gates
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict
    from training.runs import StoredModel

FORMAT_VERSION = 1
PARITY = "parity"

log = logging.getLogger(__name__)


class SeenReleases(Protocol):
    """The releases as they were when the gates began."""

    @property
    def releases(self) -> Releases: ...


@dataclass(frozen=True)
class Promotion:
    """One attempt to replace the current model."""

    workspace: Workspace
    releases: Releases
    target: Target
    force: bool = False

    def __post_init__(self) -> None:
        if current := current_of(self.releases):
            check_same_target(self.workspace.config.output, current, self.target)
        if not self.workspace.cycle:
            check_undated(self.releases)

    @property
    def is_backfill(self) -> bool:
        cycle = self.workspace.cycle
        return is_backfill(current_of(self.releases), cycle.newest_day if cycle else None)

    @cached_property
    def incumbent(self) -> Incumbent | None:
        current = current_of(self.releases)
        return Incumbent(self.workspace.config.output, current) if current and not self.is_backfill else None

    def conclude(
        self,
        model: "StoredModel",
        bundle: Bundle,
        earlier: Sequence[GateResult],
        *,
        has_source: bool,
        accepted: Collection[str] = (),
        publishing: bool = True,
    ) -> dict[str, Any]:
        """Apply the gates after training, and publish. `earlier` are those before it, of which some are `accepted`."""
        audit = audit_bundle(self.workspace.config.output, bundle, reuse=True, shards=model.shards)
        candidate = self._release(model, bundle, audit["report"])
        current = self.incumbent.release if self.incumbent else None
        standing = Standing()
        if current and is_same_model(current, candidate):
            accepted = {*accepted, *current.overruled}  # a scheduler's retry must not raise an alarm that was answered
            if self.workspace.cycle:
                standing = Standing(current_metrics=model.manifest["metrics"]["valid"])
        elif self.incumbent and audit["passed"]:
            standing = judge_standing(self.workspace, self.releases, self.incumbent, bundle, model.shards, has_source)
        for note in standing.notes:
            log.warning("%s", note)

        results = [*earlier, GateResult.of(PARITY, audit), *self._judge_alone(model), *standing.results]
        failed = {result.gate for result in results if not result.passed}
        overruled = sorted((failed if self.force else failed.intersection(accepted)) - {PARITY})
        summary = audit | standing.summary() | summarise_gates(results, overruled)
        summary |= {"bundle": bundle.folder, "backfill": self.is_backfill}
        if not (summary["passed"] and publishing):
            return summary | {"published": False}
        shortfall = {} if PROMOTION in overruled else standing.shortfall  # a person has accepted those losses
        candidate = replace(candidate, forced=self.force, overruled=overruled, shortfall=shortfall)
        return summary | {"published": publish(self.workspace.config.output, candidate, self)}

    def _release(self, model: "StoredModel", bundle: Bundle, report: str) -> Release:
        output, cycle = self.workspace.config.output, self.workspace.cycle
        release = Release(
            bundle=relative(output, bundle.folder),
            stats_id=model.manifest["stats_id"],
            model=relative(output, model.folder),
            report=relative(output, report),
            valid_auc=model.manifest["metrics"]["valid"]["auc"],
            parent=(model.manifest["warm_start"] or {}).get("folder"),
            label=self.target.label,
            positive=list(self.target.positive),
        )
        if not cycle:
            return release
        # The days as the model learnt them. The next run then finds any that have changed since.
        source = packed_from(model.shards)
        days = source.days if source and source.days else cycle.record()
        return replace(release, start=cycle.start, newest_day=cycle.newest_day, days=days)

    def _judge_alone(self, model: "StoredModel") -> list[GateResult]:
        metrics, factor = model.manifest["metrics"]["valid"], self.workspace.config.gates.calibration_factor

        def skill(folder: str) -> "Verdict":
            from expectations.promotion import judge_skill

            return judge_skill(metrics, model.shards, factor, folder)

        def calibration(folder: str) -> "Verdict":
            from expectations.promotion import judge_calibration

            return judge_calibration(metrics, model.shards, factor, folder)

        output, inputs = self.workspace.config.output, (key_of(model.folder), metrics, factor)
        return [
            ensure_verdict(gate, Stage(output, "promotions", FORMAT_VERSION, gate, *inputs), judge)
            for gate, judge in (("skill", skill), ("calibration", calibration))
        ]


def describe_gates(result: dict[str, Any]) -> str:
    """The comparison, the audit, each other gate by its name, and what became of the bundle."""
    lines = []
    if current := result["current_metrics"]:
        lines.append(f"Before: AUC {current['auc']:.4f}, log loss {current['logloss']:.4f} on the same valid rows")
    if difference := result["difference"]:
        lines.append("Change: AUC {value:+.4f} ({low:+.4f} to {high:+.4f})".format(**difference["auc"]))
    lines += [f"Note:   {note}" for note in result["notes"]]
    (parity,) = (gate for gate in result["gates"] if gate["gate"] == PARITY)
    lines += describe_verdict("Audit", parity)
    others = [gate for gate in result["gates"] if gate is not parity]
    if passed := dict.fromkeys(gate["gate"] for gate in others if gate["passed"]):
        lines.append(f"Gates:  passed {', '.join(passed)}")
    for gate in (gate for gate in others if not gate["passed"]):
        head, *causes = describe_verdict(f"Gate {gate['gate']}", gate)
        lines += [f"{head}, and was overruled" if gate["gate"] in result["overruled"] else head, *causes]
    state = "published" if result["published"] else "not published"
    if result["backfill"] and not result["published"]:
        state = "a backfill, so not published"
    return "\n".join([*lines, f"Report: {result['report']}", f"Bundle: {result['bundle']} ({state})"])


def check_undated(releases: Releases) -> None:
    """A run without a window checks no day."""
    if (current := current_of(releases)) and current.newest_day:
        raise InputError(
            "The current model came from a config with a `window`, and this one did not. "
            "Put the `window` back, or choose another `output`."
        )


def is_backfill(current: Release | None, newest_day: date | None) -> bool:
    return bool(current and current.newest_day and newest_day and newest_day < current.newest_day)


def is_same_model(first: Release, second: Release) -> bool:
    return key_of(first.model) == key_of(second.model)


def publish(output: str, candidate: Release, seen: SeenReleases | None) -> bool:
    """False for a backfill. A candidate replaces only the model that it was compared with, if it was `seen`."""
    expected = current_of(seen.releases) if seen else None

    def change(releases: Releases) -> Releases:
        if not candidate.newest_day:
            check_undated(releases)
        current = current_of(releases)
        if current and current.bundle == candidate.bundle:
            return releases
        if not candidate.forced:
            if is_backfill(current, candidate.newest_day):
                return releases
            _check_not_withdrawn(releases, candidate)
        if current and is_same_model(current, candidate):  # exported anew; the release keeps its number
            exported = replace(current, bundle=candidate.bundle, report=candidate.report, model=candidate.model)
            return [exported if release is current else release for release in releases]
        if seen and current and not (expected and is_same_model(current, expected)):
            raise FieldwiseError("Another job changed the current model while this one ran. Run this one again.")
        return with_current(releases, candidate)

    current = current_of(change_releases(output, change))
    return bool(current and current.bundle == candidate.bundle)


def _check_not_withdrawn(releases: Releases, candidate: Release) -> None:
    same = [release for release in releases if is_same_model(release, candidate)]
    if same and same[-1].status in (WITHDRAWN, WITHOUT_FILES[WITHDRAWN]):
        cause = "it was rolled back"
        raise GateError(
            f"The model {candidate.model} is not published again: {cause}. Use `fieldwise rollback --to` for that.",
            {"passed": False, "published": False, "failed_fields": [], "causes": {"(promotion)": cause}},
        )
