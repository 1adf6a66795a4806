"""Train one cell, and store its figures. Its weights are not kept."""

import time

import torch

from fieldwise.store import layout
from fieldwise.store.manifests import write_manifest
from training.comparison.outcomes import CellFigures
from training.engines import start_engine
from training.loop.fit import Trainer
from training.loop.schedule import best_epoch
from training.model.click_model import ClickModel
from training.runs import Run

VALIDATION_PARTS = 10
_PART = "part"  # the name under which the parts are measured, as if they were the values of a slice column


def train_cell(run: Run) -> None:
    stage = run.stage(layout.CELLS)
    started = time.perf_counter()
    if stage.finished():  # by an earlier attempt of this Spark task, or by another job
        return
    with run.training(stage, start_engine(run.train)) as (trainer, trained), stage.attempt() as folder:
        with trainer.watchdog:
            auc_by_part = _valid_auc_by_part(trainer, trained.model)
        figures = CellFigures(
            metrics=trained.evaluation,
            valid_auc_by_part=auc_by_part,
            epochs=best_epoch(trained.history),
            history=trained.history,
            runtime=trained.runtime,
            seconds=time.perf_counter() - started,
        )
        write_manifest(folder, figures)


def _valid_auc_by_part(trainer: Trainer, model: ClickModel) -> list[float | None]:
    """Cut the validation rows into equal parts, and return the AUC of each.

    Every cell has the same parts, so they show how much of one encoder's lead over another is due to these rows.
    """
    part_names = [str(part) for part in range(VALIDATION_PARTS)]
    accumulator = model.head.accumulator({_PART: part_names}, grouped=False)
    total_rows = trainer.shards.rows["valid"]
    first_row = 0
    for batch, *_other_tasks in trainer.evaluator.scored(model, "valid"):
        row_numbers = first_row + torch.arange(len(batch.logits), device=trainer.engine.device)
        parts = row_numbers * VALIDATION_PARTS // total_rows
        accumulator.add(batch._replace(slice_ids=parts[:, None]))
        first_row += len(batch.logits)
    by_part = accumulator.result(trainer.engine).slices[_PART]
    return [by_part[name].auc if name in by_part else None for name in part_names]
