"""A comparison from start to end: check the hardware, find the shards, fill the matrix, and store the result."""

from functools import partial

from fieldwise.config.run_config import Config
from fieldwise.data.name_patterns import per_field
from fieldwise.data.tasks.metrics import AUC
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.store import layout, storage
from fieldwise.store.manifests import write_manifest
from fieldwise.store.small_tables import SmallTable
from fieldwise.store.stages import Stage
from jobs.comparison.matrix import Matrix, fill_matrix
from jobs.comparison.summarising import run_table, summarise
from jobs.gates.training_rows import check_fit_to_train
from jobs.launch.cells import LocalCells, run_on_spark
from jobs.launch.probe import probe_executors, probe_this_host
from jobs.report.comparison import render_comparison
from jobs.stages.shards import run_until_shards
from jobs.workspace import Workspace
from training.comparison.plan import Plan
from training.comparison.summary import ComparisonResult
from training.engines.devices import count_gpus
from training.loop.fit import check_trainable

TABLE = "table"
REPORT = "report.html"


def compare_encoders(workspace: Workspace, plan: Plan, shards_path: str | None) -> ComparisonResult:
    """Carry out the plan on the shards at `shards_path`, or else on those of each dataset's source."""
    if plan.settings.run_on == "spark":
        matrix = _fill_on_spark(workspace, plan, shards_path)
    else:
        matrix = _fill_on_this_host(workspace, plan, shards_path)
    return _store(workspace.config.output, matrix)


def _fill_on_spark(workspace: Workspace, plan: Plan, shards_path: str | None) -> Matrix:
    if workspace.config.train.device != "cpu":
        probe_executors(workspace.spark(), tasks=1)
    shards = _shards_by_dataset(workspace, plan, shards_path)
    return fill_matrix(plan, workspace.config.output, shards, partial(run_on_spark, workspace.spark))


def _fill_on_this_host(workspace: Workspace, plan: Plan, shards_path: str | None) -> Matrix:
    device = workspace.config.train.device
    gpus = count_gpus(device)
    probe_this_host(device, plan.settings.parallel or gpus)
    shards = _shards_by_dataset(workspace, plan, shards_path)
    workspace.release_spark()  # a cluster's executors would stand idle while the cells train
    with LocalCells(plan.settings.parallel, gpus) as workers:
        return fill_matrix(plan, workspace.config.output, shards, workers.run)


def _shards_by_dataset(workspace: Workspace, plan: Plan, shards_path: str | None) -> dict[str, Shards]:
    if shards_path and len(plan.datasets) > 1:
        raise InputError("--shards gives one dataset, but `compare.datasets` lists several. Use one or the other.")
    by_dataset = {
        name: Shards.open(shards_path) if shards_path else run_until_shards(workspace.with_config(config))
        for name, config in plan.datasets.items()
    }
    for name, shards in by_dataset.items():
        _check_dataset(name, plan.datasets[name], shards)
    return by_dataset


def _check_dataset(name: str, config: Config, shards: Shards) -> None:
    metric = config.task.main_metric
    if metric != AUC:
        raise InputError(f"`compare` ranks by AUC, but the dataset {name!r} is measured by {metric.title}.")
    check_fit_to_train(shards, config)
    check_trainable(shards, config.tasks)
    numeric_fields = shards.statistics.numeric
    with_fixed_encoder = per_field(config.model.field_encoders, numeric_fields, "model.field_encoders")
    if len(with_fixed_encoder) == len(numeric_fields):
        raise InputError(
            f"The dataset {name!r} has no numeric field outside `model.field_encoders`, "
            "so there is no encoder to compare."
        )


def _store(output: str, matrix: Matrix) -> ComparisonResult:
    """Store the summary, the table and the report, unless an earlier command has stored the very same figures."""
    summary = summarise(matrix)
    table = run_table(matrix)
    stage = Stage(output, layout.COMPARISONS, summary, table.to_pylist())
    if not stage.finished():
        with stage.attempt() as folder:
            SmallTable(f"{folder}/{TABLE}").replace(table)
            storage.write_bytes(f"{folder}/{REPORT}", render_comparison(summary).encode())
            write_manifest(folder, summary)
    folder = stage.finished()[0]
    return ComparisonResult(
        **dict(summary), runs_reused=matrix.reused_cells, table=f"{folder}/{TABLE}", report=f"{folder}/{REPORT}"
    )
