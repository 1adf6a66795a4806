"""`fieldwise promote`"""

import os
from typing import TYPE_CHECKING, Any

from fieldwise.config.loading import Config
from fieldwise.config.settings import SplitSettings, WindowSettings
from fieldwise.data.target import Target
from fieldwise.errors import InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import storage
from fieldwise.store.releases import read_releases
from fieldwise.store.stages import MANIFEST, resolve
from jobs.gates import new_data
from jobs.gates.promotion import Promotion, describe_gates
from jobs.gates.training_rows import judge_shards, packed_from
from jobs.stages.repair import repair_current
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.runs import StoredModel


def run(workspace: Workspace, bundle: str, force: bool = False) -> dict[str, Any]:
    from training.runs import StoredModel

    repair_current(workspace.config)
    output = workspace.config.output
    candidate = _stored_bundle(output, Bundle.read(bundle))
    model = StoredModel(output, resolve(output, candidate.description["trained"]))
    stats = candidate.statistics
    target = Target.of_label(workspace.config.target)
    if (trained := Target.of_statistics(stats)) and trained != target:
        raise InputError(f"The bundle predicts {trained}, but the config asks for {target}. Use the bundle's config.")

    workspace = workspace.with_config(_as_trained(workspace.config, model))
    config, cycle = workspace.config, workspace.cycle
    promotion = Promotion(workspace, cycle.releases if cycle else read_releases(output), target, force)
    if not cycle:
        results = new_data.judge_table(config, promotion.incumbent, stats)
    elif promotion.is_backfill:
        results = []
    else:
        results = new_data.judge_days(cycle, promotion.incumbent, stats)
    results += judge_shards(model.shards, config)
    has_source = bool(cycle) or _has_rows_of(workspace, candidate)
    verdict = promotion.conclude(model, candidate, results, has_source=has_source)
    return {key: model.manifest[key] for key in ("stats_id", "metrics")} | {"model": model.folder} | verdict


def _stored_bundle(output: str, given: Bundle) -> Bundle:
    """The same bundle by its path under `output`, which is what a release names and `clean` spares."""
    name = os.path.basename(given.folder if "://" in given.folder else os.path.realpath(given.folder))
    folder = f"{output}/bundles/{name}"
    if folder == given.folder:
        return given
    if storage.exists(f"{folder}/{MANIFEST}") and (stored := Bundle.read(folder)).id == given.id:
        return stored
    raise InputError(
        f"{given.folder} is not one of the bundles in {output}. Use the path that `run --no-publish` or `export` "
        "printed for this `output`."
    )


def _as_trained(config: Config, model: "StoredModel") -> Config:
    """With the window of the model's own run, whatever today's date is, but with the config's limits."""
    gates = config.gate_limits
    source = packed_from(model.shards)
    if source and source.window:
        warm_start = model.manifest["warm_start"]
        start = "cold" if not warm_start else "refresh" if warm_start["refreshed"] else "warm"
        settings = source.window | {"start": start, "max_auc_drop": None, "max_logloss_rise": None}
        update = {"window": WindowSettings.model_validate(settings), "split": SplitSettings()}
        return config.model_copy(update=update | {"gates": gates})
    if "zone" in model.statistics.origin.get("split", {}):
        raise InputError(
            f"The shards of {model.folder} do not record their window. Make the bundle again with "
            "`fieldwise run --no-publish` and its --date."
        )
    return config.model_copy(update={"window": None, "gates": gates})


def _has_rows_of(workspace: Workspace, candidate: Bundle) -> bool:
    """Whether the source is at hand, and still as the candidate was trained on it."""
    try:
        return workspace.snapshot.fingerprint == candidate.statistics.origin.get("fingerprint")
    except InputError:
        return False


def describe(result: dict[str, Any]) -> str:
    return describe_gates(result)
