"""`fieldwise export`"""

import logging
from typing import TYPE_CHECKING, Any

from fieldwise.bundle import FORMAT_VERSION, Bundle
from fieldwise.errors import InputError
from fieldwise.stages import Stage, relative
from jobs.train import ensure_model
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.runs import StoredModel

log = logging.getLogger(__name__)


def ensure_bundle(model: "StoredModel") -> Bundle:
    trained = relative(model.output, model.folder)
    stage = Stage(model.output, "bundles", FORMAT_VERSION, trained)
    for finished in stage.finished():
        try:
            return Bundle.read(finished)
        except InputError as damage:
            log.warning("%s", damage)
    from training.export import export_bundle

    log.info("Exporting the bundle")
    with stage.attempt() as folder:
        lineage = {"trained": trained, "model": model.manifest["model"], "metrics": model.manifest["metrics"]}
        export_bundle(model.load_as_trained(), model.shards.statistics, folder, lineage)
    return Bundle.read(folder)


def run(workspace: Workspace, shards: str | None = None) -> dict[str, Any] | None:
    model = ensure_model(workspace, shards)
    return {"bundle": ensure_bundle(model).folder, "stats_id": model.manifest["stats_id"]} if model else None


def describe(result: dict[str, Any]) -> str:
    return f"Bundle: {result['bundle']}"
