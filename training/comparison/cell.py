"""Train one cell, and store its figures. Its weights are not kept."""

import time
from dataclasses import asdict

import torch

from fieldwise.store.stages import write_manifest
from training.engines import start_engine
from training.evaluation.metrics import Metrics
from training.loop.fit import Trainer
from training.loop.schedule import best_epoch
from training.model.click_model import ClickModel
from training.runs import FORMAT_VERSION, Run

KIND = "cells"
PARTS = 10


def train_cell(run: Run) -> None:
    stage, started = run.stage(KIND), time.perf_counter()
    if stage.finished():  # by a task that Spark has tried again, or by another job
        return
    with run.training(stage, start_engine(run.train)) as (trainer, trained), stage.attempt() as folder:
        with trainer.watchdog:
            by_part = _auc_by_part(trainer, trained.model)
        figures = {
            "metrics": trained.metrics,
            "valid_auc_by_part": by_part,
            "epochs": best_epoch(trained.history),
            "history": trained.history,
            "runtime": asdict(trained.runtime),
            "seconds": time.perf_counter() - started,
        }
        write_manifest(folder, figures, FORMAT_VERSION)


def _auc_by_part(trainer: Trainer, model: ClickModel) -> list[float | None]:
    """Every cell cuts the validation rows alike, so the parts show how much of a lead is the luck of these rows."""
    names, total, done = [str(part) for part in range(PARTS)], trainer.shards.rows["valid"], 0
    device = trainer.engine.device
    metrics = Metrics({"part": names}, grouped=False, typical_logit=model.typical_logit, device=device)
    for rows in trainer.evaluator.scored(model, "valid"):
        parts = (done + torch.arange(len(rows.logits), device=device)) * PARTS // total
        metrics.add(rows._replace(slice_ids=parts[:, None]))
        done += len(rows.logits)
    by_part = metrics.result(trainer.engine)["slices"]["part"]
    return [by_part.get(name, {}).get("auc") for name in names]
