"""Carry out a comparison's plan: tune the encoders, train the matrix and time the models, reusing what is stored."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fieldwise.config.settings import EncoderSettings
from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Shards
from fieldwise.store import storage
from fieldwise.store.manifests import read_manifest
from jobs.comparison.cell_trainer import CellTrainer
from jobs.launch.cell_requests import timing_request
from jobs.launch.cells import CellRunner
from training.comparison.costs import Timings, cost_stage
from training.comparison.outcomes import CellFailure, CellFigures, Outcome
from training.comparison.plan import Cell, Pair, Plan
from training.comparison.results import REFERENCE_ENCODER, Results
from training.comparison.summary import FailedTiming
from training.comparison.tuning import choose_winners
from training.runs import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matrix:
    """Everything that a comparison has measured."""

    shards: Mapping[str, Shards]  # by dataset
    trials: Mapping[Cell, Outcome]
    results: Results
    failed_timings: list[FailedTiming]
    reused_cells: int


def fill_matrix(plan: Plan, output: str, shards: Mapping[str, Shards], runner: CellRunner) -> Matrix:
    trainer = CellTrainer(plan, output, shards, runner)
    trials = trainer.train(plan.trials(), "Trial")
    winners = choose_winners(plan, trials)
    outcomes = trainer.train(plan.matrix(winners), "Cell")
    failures = [outcome for outcome in outcomes.values() if isinstance(outcome, CellFailure)]
    if len(failures) == len(outcomes):
        raise FieldwiseError(f"Every run failed. The first: {failures[0].error}")
    results = Results(plan, winners, outcomes, costs={})

    # Timing waits until all training has ended, and takes one pair at a time, so that no other run disturbs it.
    costs = {}
    failed_timings = []
    for pair in results.pairs:
        timings = _ensure_timings(pair, _runs_to_time(results, pair, trainer), plan.settings.latency_rows, runner)
        costs[pair] = timings.costs
        for encoder, error in timings.errors.items():
            log.warning("%s could not be timed on %s under %s: %s", encoder, pair.dataset, pair.backbone, error)
            failed_timings.append(
                FailedTiming(dataset=pair.dataset, encoder=encoder, backbone=pair.backbone, error=error)
            )
    reused_cells = sum(trainer.was_reused(cell) for cell in outcomes)
    return Matrix(shards, trials, replace(results, costs=costs), failed_timings, reused_cells)


def _runs_to_time(results: Results, pair: Pair, trainer: CellTrainer) -> dict[str, Run]:
    """Return a run of each encoder that could be trained, and one of the reference encoder."""
    runs = {}
    for encoder in results.plan.encoders:
        cell = results.plan.first_cell(pair, encoder, results.winners)
        if isinstance(results.outcomes[cell], CellFigures):
            runs[encoder] = trainer.run_of(cell)
    if runs and REFERENCE_ENCODER not in runs:
        any_run = next(iter(runs.values()))
        model = any_run.model.model_copy(update={"encoder": EncoderSettings(name=REFERENCE_ENCODER)})
        runs[REFERENCE_ENCODER] = replace(any_run, model=model)
    return runs


def _ensure_timings(pair: Pair, runs: Mapping[str, Run], rows: int, runner: CellRunner) -> Timings:
    if not runs:
        return Timings(costs={}, errors={})
    stage = cost_stage(runs, rows)
    for folder in stage.finished():
        if read_manifest(folder, Timings).errors:
            storage.remove(folder)  # like a failed cell, a failed timing is tried again
    if not stage.finished():
        log.info("Timing %d encoders: %s, %s", len(runs), pair.dataset, pair.backbone)
        (result,) = runner([timing_request(runs, rows)])
        if result.error:
            return Timings(costs={}, errors=dict.fromkeys(runs, result.error))
    return read_manifest(stage.finished()[0], Timings)
