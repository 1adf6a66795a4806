"""`fieldwise export`: the main line as far as the bundle, which is neither audited nor published."""

from fieldwise.serving.bundle import Tabulation
from fieldwise.store.records import Record
from jobs.commands.train import run_until_trained
from jobs.stages.export import ensure_bundle
from jobs.stages.repair import repair_current
from jobs.workspace import Workspace


class ExportResult(Record):
    bundle: str
    stats_id: str
    tabulation: Tabulation | None


def run(workspace: Workspace, shards: str | None = None) -> ExportResult | None:
    repair_current(workspace.config)
    model = run_until_trained(workspace, shards)
    if model is None:
        return None
    bundle = ensure_bundle(model, workspace.config.export)
    return ExportResult(bundle=bundle.folder, stats_id=bundle.manifest.stats_id, tabulation=bundle.manifest.tabulation)


def describe(result: ExportResult) -> str:
    return f"Bundle: {result.bundle}"
