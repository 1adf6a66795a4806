"""`fieldwise train`: the main line as far as the trained model, without the gates on new data."""

from typing import TYPE_CHECKING

from fieldwise.data.tasks import Metrics, SplitMetrics
from fieldwise.errors import listing
from fieldwise.store.records import Record
from jobs.gates.training_rows import check_fit_to_train
from jobs.stages.launchers import open_launcher
from jobs.stages.shards import ensure_shards
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.stages.train import ensure_model
from jobs.workspace import Workspace
from training.manifest import Runtime, TrainingSpeed, WarmStartReport

if TYPE_CHECKING:
    from training.stored_model import StoredModel


class TrainResult(Record):
    """A trained model's folder, and the chief facts of its manifest."""

    stats_id: str
    metrics: SplitMetrics
    speed: TrainingSpeed | None
    warm_start: WarmStartReport | None
    model: str
    runtime: Runtime | None


def run(workspace: Workspace, shards: str | None = None) -> TrainResult | None:
    model = run_until_trained(workspace, shards)
    return result_of(model) if model else None


def run_until_trained(workspace: Workspace, shards_path: str | None) -> "StoredModel | None":
    """Run the stages up to `train`. Under `horovodrun` or `torchrun`, only rank 0 gets the model."""
    data = open_data_plan(workspace, shards_path)
    with open_launcher(workspace) as launcher:
        if launcher.is_follower:
            launcher.follow()
            return None
        starting_point = data.starting_point()
        stats = ensure_statistics(data)
        shards = ensure_shards(data, stats)
        check_fit_to_train(shards, workspace.config)
        if not launcher.needs_spark:
            workspace.release_spark()  # a cluster gets its executors back before hours of training
        return ensure_model(workspace.config, shards, starting_point, launcher)


def result_of(model: "StoredModel") -> TrainResult:
    manifest = model.manifest
    return TrainResult(
        stats_id=manifest.stats_id,
        metrics=manifest.metrics,
        speed=manifest.speed,
        warm_start=manifest.warm_start,
        model=model.folder,
        runtime=manifest.runtime,
    )


def describe(result: TrainResult) -> str:
    lines = []
    if result.warm_start:
        lines.append(_describe_warm_start(result.warm_start))
    for split, metrics in result.metrics.by_split().items():
        heading = f"{split.capitalize()}:"
        lines.append(f"{heading:8}{_describe_metrics(metrics)}")
    return "\n".join(lines)


def _describe_warm_start(start: WarmStartReport) -> str:
    changes = ["new statistics" if start.refreshed else "frozen statistics"]
    if start.added:
        changes.append(f"added {listing(start.added)}")
    if start.retired:
        changes.append(f"retired {listing(start.retired)}")
    shift = start.prediction_shift
    return (
        f"Start:  warm, with {', '.join(changes)}; before training, predictions moved by "
        f"{shift.mean:.2g} on average and {shift.max:.2g} at most"
    )


def _describe_metrics(metrics: Metrics) -> str:
    values = {"AUC": metrics.auc, "GAUC": metrics.gauc, "log loss": metrics.logloss}
    figures = [f"{name} {value:.4f}" for name, value in values.items() if value is not None]
    return ", ".join([*figures, f"{metrics.rows:,} rows"])
