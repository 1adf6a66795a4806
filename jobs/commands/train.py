"""`fieldwise train`"""

import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.errors import FieldwiseError, InputError, listing
from fieldwise.shards.table import Shards
from fieldwise.store import storage
from fieldwise.store.stages import resolve
from jobs.commands.shards import ensure_shards
from jobs.gates.training_rows import check_gate
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.engines import Engine
    from training.runs import Parent, StoredModel


def ensure_model(
    workspace: Workspace, shards_path: str | None, before: Callable[[], None] = lambda: None
) -> "StoredModel | None":
    """The trained model. Under `horovodrun` or `torchrun`, ranks other than 0 get None, and skip `before`."""
    from jobs.launch.local import check_launchable, launch_ranks
    from training.engines import launcher_engine, start_engine
    from training.model.click_model import resolve_settings
    from training.runs import Run, StoredModel, train_rank

    config, train, engine = workspace.config, workspace.config.train, None
    resolve_settings(config.model)  # a misspelt option should not cost a run of Spark
    if launched := launcher_engine():
        _check_agrees(train, "engine", launched)
        engine = start_engine(train.model_copy(update={"engine": launched}))
        _check_agrees(train, "workers", engine.size)
        train = train.model_copy(update={"engine": launched, "workers": engine.size})
    else:
        _check_hardware(workspace)

    def plan() -> dict[str, Any]:
        # Leaving the workspace gives a cluster's executors back before hours of training.
        with nullcontext() if train.launcher == "spark" else workspace:
            given = Shards.open(shards_path) if shards_path else None
            model, parent = _starting_point(workspace, given)
            before()
            shards = given or ensure_shards(workspace)
        check_gate(shards, config)
        return Run(config.output, shards, model, train, parent).to_json()

    run = Run.from_json(_on_rank_zero(plan, engine) if engine else plan())
    stage = run.stage()
    if engine:
        if not engine.share("finished" if stage.finished() else ""):
            train_rank(run, engine)
        engine.close()
    elif not stage.finished() and train.launcher == "spark":
        from jobs.launch.spark import launch_on_spark

        launch_on_spark(workspace.spark(), run)
    elif not stage.finished():
        check_launchable(train)
        launch_ranks(run)
    if engine and engine.rank:
        return None
    if not (finished := stage.finished()):
        raise InputError(f"Training ended, but {config.output} has no model. Every host must share that location.")
    return StoredModel(config.output, finished[0], run.shards)


def _check_hardware(workspace: Workspace) -> None:
    """Before any Spark stage. A rank that an outside launcher started has checked its own device already."""
    from jobs.launch.local import check_launchable
    from jobs.launch.probe import probe_this_host

    train = workspace.config.train
    if train.launcher == "spark":
        from jobs.launch.spark import check_executors

        if train.device != "cpu":
            check_executors(workspace.spark(), train)
        return
    if not storage.exists(f"{workspace.config.output}/models"):
        check_launchable(train)  # with models there, another host may have trained this one
    probe_this_host(train.device, train.workers)


def _check_agrees(train: TrainSettings, key: str, launched: str | int) -> None:
    if key in train.model_fields_set and getattr(train, key) != launched:
        raise InputError(f"`train.{key}` is {getattr(train, key)}, but the launcher gives {launched}. Make them agree.")


def _starting_point(workspace: Workspace, shards: Shards | None) -> tuple[ModelSettings, "Parent | None"]:
    from training.runs import Parent, StoredModel, settings_after

    config, cycle = workspace.config, workspace.cycle
    if not cycle or not cycle.parent:
        return config.model, None
    stored = StoredModel(config.output, resolve(config.output, cycle.parent.model))
    settings = settings_after(stored, config.model, (shards.statistics if shards else cycle.fields).numeric)
    return settings, Parent(cycle.parent.model, refreshed=cycle.start == "refresh")


def _on_rank_zero(work: Callable[[], dict[str, Any]], engine: "Engine") -> dict[str, Any]:
    """The other ranks wait for the result, and share rank 0's fate."""
    try:
        found = {} if engine.rank else work()
    except FieldwiseError as error:
        found = error.to_report()
    if "error" in (found := json.loads(engine.share(json.dumps(found)))):
        raise FieldwiseError.from_report(found)
    return found


def summarise(model: "StoredModel") -> dict[str, Any]:
    manifest = model.manifest
    summary = {key: manifest[key] for key in ("stats_id", "metrics", "speed", "warm_start")}
    return summary | {"model": model.folder, "runtime": manifest.get("runtime")}  # older manifests have none


def run(workspace: Workspace, shards: str | None = None) -> dict[str, Any] | None:
    model = ensure_model(workspace, shards)
    return summarise(model) if model else None


def describe(result: dict[str, Any]) -> str:
    lines = []
    if start := result["warm_start"]:
        moved = "{mean:.2g} on average and {max:.2g} at most".format(**start["prediction_shift"])
        changes = [f"{key} {listing(start[key])}" for key in ("added", "retired") if start[key]]
        cause = ", ".join(["new statistics" if start["refreshed"] else "frozen statistics", *changes])
        lines.append(f"Start:  warm, with {cause}; before training, predictions moved by {moved}")
    for split, metrics in result["metrics"].items():
        names = {"auc": "AUC", "gauc": "GAUC", "logloss": "log loss"}
        figures = [f"{name} {metrics[key]:.4f}" for key, name in names.items() if metrics.get(key) is not None]
        lines.append(f"{split.capitalize() + ':':8}{', '.join([*figures, format(metrics['rows'], ',') + ' rows'])}")
    return "\n".join(lines)
