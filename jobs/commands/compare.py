"""`fieldwise compare`"""

from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldwise.data.field_plan import per_field
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.store import storage
from fieldwise.store.stages import Stage, write_manifest
from jobs.commands.shards import ensure_shards
from jobs.gates.training_rows import check_gate
from jobs.launch.cells import LocalCells, run_on_spark
from jobs.launch.probe import probe_executors, probe_this_host
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from jobs.comparison.matrix import Matrix
    from training.comparison.plan import Plan

FORMAT_VERSION = 1
PRINTED_FAILURES = 10


def run(workspace: Workspace, dry_run: bool = False, shards: str | None = None) -> dict[str, Any]:
    from jobs.comparison.matrix import Matrix
    from training.comparison.plan import Plan
    from training.engines.devices import count_gpus

    config, plan = workspace.config, Plan(workspace.config)
    if dry_run:
        return _listing(plan)
    import_module("jobs.report.comparison")  # a missing library should not cost the whole matrix
    on_spark = plan.settings.run_on == "spark"
    gpus = 0 if on_spark else count_gpus(config.train.device)
    with ExitStack() as running:
        running.enter_context(workspace)
        if not on_spark:
            probe_this_host(config.train.device, plan.settings.parallel or gpus)
        elif config.train.device != "cpu":
            probe_executors(workspace.spark(), tasks=1)
        tables = _find_shards(workspace, plan, shards)
        if on_spark:
            launch: Any = partial(run_on_spark, workspace.spark)
        else:
            running.close()  # gives a cluster's executors back
            launch = running.enter_context(LocalCells(plan.settings.parallel, gpus)).run
        matrix = Matrix(plan, config.output, tables, launch)
        matrix.run()
    return _store(config.output, matrix)


def _listing(plan: "Plan") -> dict[str, Any]:
    trials = [cell._asdict() | {"candidate": plan.candidates[cell.encoder][cell.candidate]} for cell in plan.trials()]
    cells = [cell._asdict() | {"candidate": None} for cell in plan.matrix(dict.fromkeys(plan.encoders, 0))]
    return {"runs": len(cells), "tuning_runs": len(trials), "cells": cells, "trials": trials}


def _find_shards(workspace: Workspace, plan: "Plan", given: str | None) -> dict[str, Shards]:
    from training.loop.fit import check_trainable

    if given and len(plan.datasets) > 1:
        raise InputError("--shards gives one dataset, but `compare.datasets` lists several. Use one or the other.")
    tables = {
        name: Shards.open(given) if given else ensure_shards(workspace.with_config(config))
        for name, config in plan.datasets.items()
    }
    for name, shards in tables.items():
        check_gate(shards, plan.datasets[name])
        check_trainable(shards)
        fixed = per_field(plan.datasets[name].model.field_encoders, shards.statistics.numeric, "model.field_encoders")
        if len(fixed) == shards.layout.numeric:
            raise InputError(
                f"The dataset {name!r} has no numeric field outside `model.field_encoders`, "
                "so there is no encoder to compare."
            )
    return tables


def _store(output: str, matrix: "Matrix") -> dict[str, Any]:
    from fieldwise.store.small_tables import SmallTable
    from jobs.report.comparison import render_comparison

    summary, table = matrix.summary(), matrix.table()
    stage = Stage(output, "comparisons", FORMAT_VERSION, summary, table.to_pylist())
    if not stage.finished():
        with stage.attempt() as folder:
            SmallTable(f"{folder}/table").replace(table)
            storage.write_bytes(f"{folder}/report.html", render_comparison(summary).encode())
            write_manifest(folder, summary, FORMAT_VERSION)
    folder = stage.finished()[0]
    return summary | {"runs_reused": matrix.reused(), "table": f"{folder}/table", "report": f"{folder}/report.html"}


def describe(result: dict[str, Any]) -> str:
    from training.comparison.plan import describe_options

    def place(cell: dict[str, Any]) -> str:
        return "{dataset}, {encoder}, {backbone}, {scaling} scaling, seed {seed}".format(**cell)

    if "ranking" not in result:
        lines = [
            f"Trial: {place(cell)}: {describe_options(cell['candidate']) or 'as given'}" for cell in result["trials"]
        ]
        lines += [f"Cell:  {place(cell)}" for cell in result["cells"]]
        return "\n".join([*lines, f"{result['tuning_runs']:,} trials, then {result['runs']:,} cells"])

    columns = {
        "mean_rank": ("Rank", ".2f"),
        "mean_auc": ("Valid AUC", ".4f"),
        "std_auc": ("Seed spread", ".4f"),
        "mean_test_auc": ("Test AUC", ".4f"),
        "train_time": ("Train time", ".2f"),
        "inference_time": ("Score time", ".2f"),
    }
    width = max(len("Encoder"), *(len(line["encoder"]) for line in result["ranking"]))
    lines = [f"{'Encoder':{width}}" + "".join(f"{head:>13}" for head, _ in columns.values()) + "  Tuned"]
    for line in result["ranking"]:
        figures = ("" if line[key] is None else format(line[key], form) for key, (_, form) in columns.items())
        cells = "".join(f"{figure:>13}" for figure in figures)
        lines.append(f"{line['encoder']:{width}}{cells}  {describe_options(line['tuned'])}".rstrip())
    failed, advice = result["failed"], result["recommendation"]
    lines += [f"FAILED: {place(cell)}: {cell['error'].splitlines()[-1]}" for cell in failed[:PRINTED_FAILURES]]
    lines += [
        "NOT TIMED: {dataset}, {encoder}, {backbone}: {}".format(cell["error"].splitlines()[-1], **cell)
        for cell in result["untimed"][:PRINTED_FAILURES]
    ]
    lines += ["", advice["summary"], "", advice["config"] or ""]
    counts = f"{result['runs']:,} cells ({result['runs_reused']:,} reused) after {result['tuning_runs']:,} trials"
    lines.append(f"Runs:   {counts}; {len(failed):,} failed")
    return "\n".join([*lines, f"Table:  {result['table']}", f"Report: {result['report']}"])
