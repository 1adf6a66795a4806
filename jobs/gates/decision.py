"""Decide whether a bundle may be published. `run` and `promote` both come here, so no release skips a gate."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fieldwise.data.target import check_same_target
from fieldwise.gates.names import Gate
from fieldwise.serving.bundle import Bundle
from fieldwise.store.layout import relative
from fieldwise.store.releases import Release, current_of, is_same_model
from jobs.audits.parity import ParityAudit
from jobs.gates.model_quality import judge_model
from jobs.gates.promotion import Standing, judge_promotion
from jobs.gates.verdicts import GateResult, GateSummary, failures, summarise_gates
from jobs.stages.data_plan import DataPlan

if TYPE_CHECKING:
    from training.stored_model import StoredModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A model that is trained, exported and audited."""

    model: "StoredModel"
    bundle: Bundle
    audit: ParityAudit


@dataclass(frozen=True)
class Decision:
    """What the gates made of a candidate."""

    candidate: Candidate
    gates: GateSummary
    standing: Standing
    release: Release  # what to publish if the gates have passed
    is_backfill: bool
    notes: Sequence[str]  # for the user


def check_may_publish(data: DataPlan) -> None:
    """Refuse, before any stage runs, a job whose model could never follow the current one."""
    data.check_plan_can_publish()
    current = current_of(data.releases)
    if current:
        check_same_target(data.config.output, current, data.target)


def decide(
    data: DataPlan,
    candidate: Candidate,
    data_results: Sequence[GateResult],
    accepted: Collection[Gate] = (),
    force: bool = False,
) -> Decision:
    """Apply the gates on the model, and combine them with `data_results`, those of the gates before training.

    The `accepted` gates are overruled if they fail, and with `force` all are. Parity is never overruled.
    """
    release = _release_of(data, candidate)
    overrulable: set[str] = set(Gate) if force else set(accepted)
    incumbent = data.incumbent
    is_comparable = Gate.PROMOTION in data.config.task.label_gates
    standing = Standing()
    if incumbent and is_same_model(incumbent.release, release):
        # This model is the current one already. Gates that were overruled for it stay so, or a retry would fail.
        overrulable.update(incumbent.release.overruled)
        if is_comparable and data.has_fresh_validation_rows:
            standing = Standing(current_metrics=candidate.model.manifest.metrics.valid)
    elif incumbent and is_comparable and candidate.audit.passed:
        standing = judge_promotion(data, incumbent, candidate.bundle, candidate.model.shards)
    notes = [*_notes_on_gates_left_out(data), *standing.notes]
    for note in notes:
        log.warning("%s", note)

    parity = GateResult.of(Gate.PARITY, candidate.audit)
    results = [*data_results, parity, *judge_model(candidate.model, data.config), *standing.results]
    overrulable.discard(Gate.PARITY)
    overruled = {result.gate for result in failures(results) if result.gate in overrulable}
    gates = summarise_gates(results, overruled)

    # Losses that a person has accepted are not held against later models.
    shortfall = {} if Gate.PROMOTION in overruled else standing.shortfall
    release = replace(release, forced=force, overruled=[gate.value for gate in gates.overruled], shortfall=shortfall)
    return Decision(candidate, gates, standing, release, data.is_backfill, notes)


def _notes_on_gates_left_out(data: DataPlan) -> list[str]:
    if data.incumbent is None or data.incumbent.bundle is not None:
        return []
    gates = data.gates_needing_incumbent()
    return [f"The gate {gate} was left out: the current model's bundle is damaged." for gate in gates]


def _release_of(data: DataPlan, candidate: Candidate) -> Release:
    output = data.config.output
    manifest = candidate.model.manifest
    return Release(
        bundle=relative(output, candidate.bundle.folder),
        stats_id=manifest.stats_id,
        model=relative(output, candidate.model.folder),
        report=relative(output, candidate.audit.report),
        valid_auc=data.config.task.main_metric.value_in(manifest.metrics.valid),
        parent=manifest.warm_start.folder if manifest.warm_start else None,
        # With `promote`, the plan's start may be that of another model of the same night.
        start=manifest.warm_start.start_mode if manifest.warm_start else data.start_mode,
        newest_day=data.newest_day,
        days=data.days_of_release(candidate.model.shards),
        label=data.target.label,
        positive=list(data.target.positive),
    )
