"""`fieldwise export`"""

import logging
from typing import TYPE_CHECKING, Any

from fieldwise.config.settings import ExportSettings
from fieldwise.serving.bundle import FORMAT_VERSION, Bundle
from fieldwise.store.stages import Stage, relative
from jobs.commands.train import ensure_model
from jobs.stages.repair import repair_current
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.runs import StoredModel

log = logging.getLogger(__name__)


def ensure_bundle(model: "StoredModel", settings: ExportSettings) -> Bundle:
    trained = relative(model.output, model.folder)
    stage = Stage(model.output, "bundles", FORMAT_VERSION, trained, settings.model_dump())
    if bundle := stage.reuse(Bundle.read):
        return bundle
    from training.export import export_bundle
    from training.export.tabulation import checked_tabulation

    log.info("Exporting the bundle")
    with stage.attempt() as folder:
        lineage = {"trained": trained, "model": model.manifest["model"], "metrics": model.manifest["metrics"]}
        served = model.load_as_trained()
        if settings.tabulate:
            served, lineage["tabulation"] = checked_tabulation(served, model.shards, settings.tabulate)
        export_bundle(served, model.shards.statistics, folder, lineage)
    return Bundle.read(folder)


def run(workspace: Workspace, shards: str | None = None) -> dict[str, Any] | None:
    repair_current(workspace.config)
    if not (model := ensure_model(workspace, shards)):
        return None
    bundle = ensure_bundle(model, workspace.config.export)
    return {"bundle": bundle.folder} | {key: bundle.description[key] for key in ("stats_id", "tabulation")}


def describe(result: dict[str, Any]) -> str:
    return f"Bundle: {result['bundle']}"
