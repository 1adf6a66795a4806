"""The training loop. It knows neither the engine nor the reader that it is given."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from fieldwise.errors import FieldwiseError, InputError
from fieldwise.settings import ModelSettings, TrainSettings
from fieldwise.shards import Packed, Shards
from training.batches import Pass
from training.capacity import check_capacity
from training.checkpoint import Checkpoint
from training.curves import write_epoch
from training.engines import Engine
from training.learner import Learner
from training.metrics import Metrics
from training.model import ClickModel
from training.readers import Reader
from training.recipe import choose_average, choose_batch_size, choose_compile, choose_patience
from training.transfer import Batch, to_device
from training.watchdog import Watchdog

# Changes the model before its first step, and says whether all of it is trained already.
Prepare = Callable[[ClickModel], bool] | None

log = logging.getLogger(__name__)


class Speed(NamedTuple):
    rows: int
    seconds: float
    waited: float  # for data, on this rank. A GPU may still have been busy with earlier steps

    def describe(self) -> dict[str, float]:
        return {"rows_per_second": self.rows / self.seconds, "data_wait_share": self.waited / self.seconds}

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.waited / self.seconds:.0%} of it waiting for data"


@dataclass(frozen=True)
class Trained:
    model: ClickModel  # with the averaged weights of the best epoch
    history: list[dict[str, Any]]
    metrics: dict[str, Any]
    speed: Speed | None  # of the epochs that this process ran


@dataclass
class Trainer:
    shards: Shards
    settings: TrainSettings
    engine: Engine
    reader: Reader
    curves: str | None = None  # a folder for TensorBoard

    def __post_init__(self) -> None:
        rows = self.shards.rows["train"]
        self.batch_size = choose_batch_size(self.settings, rows)
        steps = rows // self.batch_size
        self.patience, self.average = choose_patience(self.settings, rows, steps), choose_average(self.settings, steps)
        self.waited = 0.0  # the seconds that the last pass waited for its batches
        self.watchdog = Watchdog(self.settings.stall_seconds)

    def fit(self, model_settings: ModelSettings, checkpoint: str | None = None, prepare: Prepare = None) -> Trained:
        """Train until validation AUC stops rising. A run resumes from `checkpoint`, which it keeps writing."""
        with self.watchdog:
            learner = self.start(model_settings, prepare)
            return self._fit(learner, Checkpoint(checkpoint, learner))

    def _fit(self, learner: Learner, checkpoint: Checkpoint) -> Trained:
        history, speeds = checkpoint.history, []
        while len(history) < self.settings.epochs and len(history) - best_epoch(history) < self.patience:
            epoch, started = len(history) + 1, time.perf_counter()
            setbacks = sum(best_epoch(history[:end]) < end for end in range(1, epoch))
            learner.scale_learning_rate(self.settings.plateau_factor**setbacks)
            rows = max(self.shards.rows["train"] - checkpoint.step * self.batch_size, 1)
            loss = self.train_epoch(learner, epoch, checkpoint)
            speeds.append(Speed(rows, time.perf_counter() - started, self.waited))
            with learner.averaged() as model:
                valid = self.evaluate(model, "valid", detailed=False)
                history.append(
                    {
                        "epoch": epoch,
                        "train_logloss": loss,
                        "valid_auc": valid["auc"],
                        "valid_logloss": valid["logloss"],
                    }
                )
                if best_epoch(history) == epoch:
                    checkpoint.best = {name: own.to("cpu", copy=True) for name, own in model.state_dict().items()}
            if self.engine.rank == 0:
                log.info("Epoch %d: train log loss %.4f, valid AUC %.4f (%s)", epoch, loss, valid["auc"], speeds[-1])
                if self.curves:
                    write_epoch(self.curves, history[-1])
            checkpoint.reached(step=0, loss=0.0)

        learner.model.load_state_dict(checkpoint.best)
        model = learner.model.eval()
        metrics = {split: self.evaluate(model, split) for split in ("valid", "test")}
        return Trained(model, history, metrics, Speed(*map(sum, zip(*speeds, strict=True))) if speeds else None)

    def start(self, settings: ModelSettings, prepare: Prepare = None) -> Learner:
        shards, engine = self.shards, self.engine
        check_trainable(shards)
        rank_rows = math.ceil(min(self.batch_size, shards.rows["train"]) / engine.size)
        check_capacity(shards.statistics, settings, rank_rows, engine.device, engine.local_size)
        torch.manual_seed(self.settings.seed)
        positive_rate = shards.positive_weight("train") / shards.weight("train")
        model = ClickModel(shards.statistics, settings, positive_rate, shards.keep_negatives)
        is_trained = bool(prepare and prepare(model))
        rate = self.settings.learning_rate * (self.settings.warm_rate if is_trained else 1)
        compiled = choose_compile(self.settings, shards.rows["train"], engine.device, model.has_own_parts)
        chosen = self.settings.model_copy(update={"compile": compiled, "learning_rate": rate})
        return Learner(model, chosen, engine, self.average, is_trained)

    def train_epoch(self, learner: Learner, epoch: int, checkpoint: Checkpoint | None = None) -> float:
        """Returns the mean loss."""
        checkpoint = checkpoint or Checkpoint(None, learner)
        seed, first, total = [self.settings.seed, epoch], checkpoint.step, checkpoint.loss
        plan, weight = self._plan("train", self.batch_size, seed), self.shards.weight("train")
        mean_weight, every = weight / self.shards.rows["train"], self.settings.checkpoint_steps
        loss = torch.zeros((), dtype=torch.float64, device=self.engine.device)
        for step, (_, batch) in enumerate(self._read(plan, "train", f"Epoch {epoch}", first), first):
            if step % every == 0:
                # All randomness follows from the place in the run, so a resumed run repeats an undisturbed one.
                torch.manual_seed(int(np.random.SeedSequence([*seed, self.engine.rank, step]).generate_state(1)[0]))
            loss += learner.step(batch, float(plan.global_step_rows[step]) * mean_weight)
            is_last = step + 1 == len(plan.step_rows)
            if is_last or (step + 1) % every == 0:
                if not math.isfinite(total := total + float(self.engine.sum(loss.cpu()[None]))):
                    raise _diverged()
                loss.zero_()
                if not is_last:
                    learner.settle()
                    checkpoint.reached(step + 1, total)
        return total / weight

    def evaluate(self, model: ClickModel, split: str, detailed: bool = True) -> dict[str, Any]:
        """Metrics over all ranks. `detailed` adds GAUC and slices, where the shards have them."""
        layout = self.shards.layout
        grouped = detailed and layout.grouped
        metrics = Metrics(self.shards.slices if detailed else {}, grouped, model.typical_logit)
        for packed, logits in self.scored(model, split):
            groups = layout.groups(packed) if grouped else None
            metrics.add(logits, *layout.labels_and_weights(packed), packed[:, layout.slice_ids], groups)
        return metrics.result(self.engine)

    @torch.no_grad()
    def scored(self, model: ClickModel, split: str) -> Iterator[tuple[Packed, NDArray[np.float32]]]:
        """This rank's rows of a split, in the order of the shards, with their logits."""
        for packed, batch in self._read(self._plan(split, self.batch_size, None), split, f"Scoring {split}"):
            if not np.isfinite(logits := model.logit(batch.inputs, batch.ids).cpu().numpy()).all():
                raise _diverged()
            yield packed, logits

    def _plan(self, split: str, batch_size: int, seed: list[int] | None) -> Pass:
        return Pass.plan(self.shards, split, batch_size, self.engine.rank, self.engine.size, seed)

    def _read(self, plan: Pass, split: str, activity: str, first_step: int = 0) -> Iterator[tuple[Packed, Batch]]:
        """The batches, under a progress bar and a watchdog, and then a check of their count against the manifest."""
        console, device, rows = Console(stderr=True), self.engine.device, int(plan.step_rows[:first_step].sum())
        hidden = self.engine.rank > 0 or not console.is_terminal
        batches = to_device(plan.batches(self.reader, device, first_step), self.shards.layout, device)
        self.waited, asked = 0.0, time.perf_counter()
        steps = len(plan.step_rows) - first_step
        for pair in track(batches, activity, steps, console=console, transient=True, disable=hidden):
            self.waited += time.perf_counter() - asked
            self.watchdog.feed()
            rows += len(pair[0])
            yield pair
            asked = time.perf_counter()
        total = int(self.engine.sum(torch.tensor([rows])))
        if total != self.shards.rows[split]:
            raise FieldwiseError(
                f"The ranks read {total:,} {split} rows, but the manifest lists {self.shards.rows[split]:,}."
            )


def check_trainable(shards: Shards) -> None:
    shards.check_files()
    for split in ("train", "valid"):
        if not 0 < shards.positive_weight(split) < shards.weight(split):
            found = (
                f"all {shards.rows[split]:,} {split} rows have the same label"
                if shards.rows[split]
                else f"{split} is empty"
            )
            raise InputError(
                f"Training needs both labels in train and in valid, but {found}. Check `split` and `label`."
            )


def best_epoch(history: list[dict[str, Any]]) -> int:
    """By validation AUC, and among equals by log loss, which still improves once the ranking is perfect."""
    best = max(history, key=lambda line: (line["valid_auc"], -line["valid_logloss"]), default={"epoch": 0})
    return int(best["epoch"])


def _diverged() -> InputError:
    return InputError(
        "Training diverged: the model's output is not finite. "
        "Lower `train.learning_rate`, or use a `scaling` other than raw."
    )
