"""The stage `export`: write a trained model as a bundle, which a service can load without torch."""

import logging
from typing import TYPE_CHECKING

from fieldwise.config.settings import ExportSettings
from fieldwise.serving.bundle import Bundle, Lineage
from fieldwise.store import layout
from fieldwise.store.stages import Stage

if TYPE_CHECKING:
    from training.stored_model import StoredModel

log = logging.getLogger(__name__)


def ensure_bundle(model: "StoredModel", settings: ExportSettings) -> Bundle:
    """Return the model's bundle, and export it if it is not stored yet."""
    model_folder = layout.relative(model.output, model.folder)
    stage = Stage(model.output, layout.BUNDLES, model_folder, settings.model_dump())
    return stage.reuse(Bundle.read) or _export(model, settings, stage)


def _export(model: "StoredModel", settings: ExportSettings, stage: Stage) -> Bundle:
    from training.export import export_bundle
    from training.export.tabulation import tabulate_within_tolerance

    log.info("Exporting the bundle")
    lineage = Lineage(
        trained=layout.relative(model.output, model.folder),
        model=model.manifest.model.to_document(),
        metrics=model.manifest.metrics.to_document(),
    )
    with stage.attempt() as folder:
        served = model.load_as_trained()
        tabulation = None
        if settings.tabulate:
            served, tabulation = tabulate_within_tolerance(served, model.shards, settings.tabulate)
        export_bundle(served, model.shards.statistics, folder, lineage, tabulation)
    return Bundle.read(folder)
