"""`fieldwise run`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fieldwise.errors import InputError
from fieldwise.releases import Release, read_releases
from fieldwise.stages import relative
from jobs import audit, export, promotion, train
from jobs.incumbent import Incumbent, examine
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.runs import StoredModel


def run(workspace: Workspace, shards: str | None = None, accept_drift: bool = False) -> dict[str, Any] | None:
    config, examined = workspace.config, list[Incumbent | None]()
    if config.window and shards:
        raise InputError("A dated run needs the source, to check its days. Use `train --shards`, and then `run`.")
    if accept_drift and not config.window:
        raise InputError("--accept-drift needs a `window` in the config. Without one, `run` does not check drift.")
    if not config.window:
        promotion.check_undated(read_releases(config.output))

    def before_training() -> None:
        examined.append(examine(workspace.cycle, accept_drift) if workspace.cycle else None)

    if not (model := train.ensure_model(workspace, shards, before=before_training)):
        return None
    bundle = export.ensure_bundle(model, config.export)
    verdict = audit.audit_bundle(config.output, bundle, reuse=True, shards=model.shards)
    result = train.summarise(model) | verdict | {"bundle": bundle.folder, "published": False}
    if not verdict["passed"]:
        return result

    candidate, cycle = _release(workspace, model, bundle.folder, verdict["report"]), workspace.cycle
    if cycle and (incumbent := examined[0]):
        result |= {"current_metrics": incumbent.metrics, "accepted_drift": incumbent.drifted}
        if not promotion.is_same_model(incumbent.release, candidate):
            judged = promotion.judge(cycle, candidate, model.manifest["metrics"]["valid"], incumbent)
            if not judged["passed"]:
                return result | judged
    return result | {"published": promotion.publish(config.output, candidate, cycle)}


def _release(workspace: Workspace, model: "StoredModel", bundle: str, report: str) -> Release:
    output, manifest, cycle = workspace.config.output, model.manifest, workspace.cycle
    release = Release(
        bundle=relative(output, bundle),
        stats_id=manifest["stats_id"],
        model=relative(output, model.folder),
        report=relative(output, report),
        valid_auc=manifest["metrics"]["valid"]["auc"],
        parent=(manifest["warm_start"] or {}).get("folder"),
    )
    return replace(release, start=cycle.start, newest_day=cycle.newest_day, days=cycle.record()) if cycle else release


def describe(result: dict[str, Any]) -> str:
    state = (
        "published" if result["published"] else "a backfill, so not published" if result["passed"] else "not published"
    )
    lines = [train.describe(result), audit.describe(result), f"{export.describe(result)} ({state})"]
    if current := result.get("current_metrics"):
        lines.insert(1, f"Before: AUC {current['auc']:.4f}, log loss {current['logloss']:.4f} on the same valid rows")
    return "\n".join(lines)
