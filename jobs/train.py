"""`fieldwise train`"""

import json
from typing import TYPE_CHECKING, Any

from fieldwise.errors import FieldwiseError, InputError
from fieldwise.settings import TrainSettings
from fieldwise.shards import Shards
from jobs.gate import check_gate
from jobs.shards import ensure_shards
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from training.engines import Engine
    from training.runs import StoredModel


def ensure_model(workspace: Workspace, shards_path: str | None) -> "StoredModel | None":
    """The trained model. Under `horovodrun` or `torchrun`, ranks other than 0 get None."""
    from jobs.launch.local import check_launchable, launch_ranks
    from training.engines import launcher_engine, start_engine
    from training.model import resolve_settings
    from training.runs import Run, StoredModel, train_rank

    config, train, engine = workspace.config, workspace.config.train, None
    resolve_settings(config.model)  # a misspelt option should not cost a run of Spark
    if launched := launcher_engine():
        _check_agrees(train, "engine", launched)
        engine = start_engine(train.model_copy(update={"engine": launched}))
        _check_agrees(train, "workers", engine.size)
        train = train.model_copy(update={"engine": launched, "workers": engine.size})
    else:
        check_launchable(train)

    shards = _find_shards(workspace, shards_path, engine)
    check_gate(shards)
    run = Run(config.output, shards, config.model, train)
    stage = run.stage()
    if engine:
        if not engine.share("finished" if stage.finished() else ""):
            train_rank(run, engine)
        engine.close()
    elif not stage.finished():
        launch_ranks(run)
    return None if engine and engine.rank else StoredModel(config.output, stage.finished()[0], shards)


def _check_agrees(train: TrainSettings, key: str, launched: str | int) -> None:
    if key in train.model_fields_set and getattr(train, key) != launched:
        raise InputError(f"`train.{key}` is {getattr(train, key)}, but the launcher gives {launched}. Make them agree.")


def _find_shards(workspace: Workspace, path: str | None, engine: "Engine | None") -> Shards:
    found: dict[str, Any] = {"table": path}
    if path is None and not (engine and engine.rank):
        try:
            with workspace:  # leaving it gives a cluster's executors back before hours of training
                found = {"table": ensure_shards(workspace).table}
        except FieldwiseError as error:
            if not engine:
                raise
            found = error.to_report()
    # The other ranks have waited for rank 0, and must share its fate.
    found = json.loads(engine.share(json.dumps(found))) if engine else found
    if "error" in found:
        raise FieldwiseError.from_report(found)
    return Shards.open(found["table"])


def summarise(model: "StoredModel") -> dict[str, Any]:
    return {key: model.manifest[key] for key in ("stats_id", "metrics", "speed")} | {"model": model.folder}


def run(workspace: Workspace, shards: str | None = None) -> dict[str, Any] | None:
    model = ensure_model(workspace, shards)
    return summarise(model) if model else None


def describe(result: dict[str, Any]) -> str:
    lines = []
    for split, metrics in result["metrics"].items():
        names = {"auc": "AUC", "gauc": "GAUC", "logloss": "log loss"}
        figures = [f"{name} {metrics[key]:.4f}" for key, name in names.items() if metrics.get(key) is not None]
        lines.append(f"{split.capitalize() + ':':8}{', '.join([*figures, format(metrics['rows'], ',') + ' rows'])}")
    return "\n".join(lines)
