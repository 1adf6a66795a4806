"""The training loop. It knows neither the engine nor the reader that it is given."""

import logging
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from training.data.loader import Loader
from training.data.readers import Reader
from training.engines import Engine
from training.evaluation.evaluate import Evaluator, diverged
from training.loop.checkpoint import Checkpoint
from training.loop.curves import write_validation
from training.loop.learner import Learner
from training.loop.progress import Speed
from training.loop.recipe import Runtime, choose_average, choose_batch_size, choose_compile, choose_learning_rate
from training.loop.schedule import Schedule, Validation, best_epoch, epochs_reached, epochs_without_gain
from training.loop.watchdog import Watchdog
from training.model.capacity import check_capacity
from training.model.click_model import ClickModel

# Changes the model before its first step, and says whether all of it is trained already.
Prepare = Callable[[ClickModel], bool] | None

log = logging.getLogger(__name__)


class Stretch(NamedTuple):
    """The steps from one validation to the next."""

    end: int  # the steps of its epoch that are done
    loss: float  # summed over the rows
    speed: Speed


@dataclass(frozen=True)
class Trained:
    model: ClickModel  # with the averaged weights of the best validation
    history: list[Validation]
    metrics: dict[str, Any]
    speed: Speed | None  # of the steps that this process took
    runtime: Runtime


@dataclass
class Trainer:
    shards: Shards
    settings: TrainSettings
    engine: Engine
    reader: Reader
    curves: str | None = None  # a folder for TensorBoard

    def __post_init__(self) -> None:
        rows = self.shards.rows["train"]
        gpus = self.engine.size if self.engine.device.type == "cuda" else 0
        self.batch_size = choose_batch_size(self.settings, rows, gpus)
        self.schedule = Schedule.choose(self.settings, rows, self.batch_size)
        self.watchdog = Watchdog(self.settings.stall_seconds)
        self.loader = Loader(self.shards, self.batch_size, self.engine, self.reader, self.watchdog)
        self.evaluator = Evaluator(self.loader, self.settings)

    def fit(self, model_settings: ModelSettings, checkpoint: str | None = None, prepare: Prepare = None) -> Trained:
        """Train until validation AUC stops rising. A run resumes from `checkpoint`, which it keeps writing."""
        with self.watchdog:
            learner = self.start(model_settings, prepare)
            if self.engine.rank == 0:
                log.info("Training on %s", learner.runtime)
            return self._fit(learner, self._checkpoint(checkpoint, learner))

    def start(self, settings: ModelSettings, prepare: Prepare = None) -> Learner:
        shards, engine, rows = self.shards, self.engine, self.shards.rows["train"]
        check_trainable(shards)
        check_capacity(shards.statistics, settings, self.loader.rank_rows, engine.device, engine.local_size)
        torch.manual_seed(self.settings.seed)
        model = ClickModel(shards.statistics, settings, _positive_rate(shards, "train"), shards.keep_negatives)
        is_trained = bool(prepare and prepare(model))
        chosen = {
            "compile": choose_compile(self.settings, rows, engine.device, model.has_own_parts),
            "learning_rate": choose_learning_rate(self.settings, self.batch_size, is_trained),
        }
        average = choose_average(self.settings, rows // self.batch_size)
        train = self.settings.model_copy(update=chosen)
        return Learner(model, train, engine, shards.layout, self.loader.rank_rows, average, is_trained)

    def _checkpoint(self, location: str | None, learner: Learner) -> Checkpoint:
        return Checkpoint(location, learner, self.shards.rows["train"], self.schedule.epoch_steps)

    def _fit(self, learner: Learner, checkpoint: Checkpoint) -> Trained:
        history, speed = checkpoint.history, Speed()
        while not self.schedule.is_over(history):
            epoch = int(epochs_reached(history)) + 1
            learner.scale_learning_rate(self.settings.plateau_factor ** epochs_without_gain(history))
            with closing(self.train_epoch(learner, epoch, checkpoint)) as stretches:
                for stretch in stretches:
                    speed += stretch.speed
                    self._validate(learner, epoch, stretch, checkpoint)
                    if self.schedule.is_over(history):
                        break

        learner.model.load_state_dict(checkpoint.best)
        model = learner.model.eval()
        metrics = {split: self.evaluator.evaluate(model, split) for split in ("valid", "test")}
        return Trained(model, history, metrics, speed if speed.rows else None, learner.runtime)

    def train_epoch(
        self, learner: Learner, epoch: int, checkpoint: Checkpoint | None = None
    ) -> Generator[Stretch, None, None]:
        """Pauses wherever a validation is due."""
        checkpoint = checkpoint or self._checkpoint(None, learner)
        seed, first_step = [self.settings.seed, epoch], checkpoint.step
        plan = self.loader.plan_epoch(seed)
        mean_weight = self.shards.weight("train") / self.shards.rows["train"]
        self._seed_steps(seed, first_step)
        with self.loader.progress(f"Epoch {epoch}", plan, first_step) as progress:
            for done, words in enumerate(self.loader.read(plan, progress, first_step), first_step + 1):
                learner.step(words, float(plan.global_step_rows[done - 1]) * mean_weight)
                if done == self.schedule.epoch_steps:
                    continue  # the loader first checks that every row came
                if done % self.schedule.validate_steps == 0:
                    stretch = Stretch(done, _loss_since_validation(learner, checkpoint), progress.speed)
                    with progress.paused():
                        yield stretch
                    self._seed_steps(seed, done)
                elif done % self.settings.checkpoint_steps == 0:
                    learner.synchronize()
                    checkpoint.reached(done, _loss_since_validation(learner, checkpoint))
                    self._seed_steps(seed, done)
            stretch = Stretch(self.schedule.epoch_steps, _loss_since_validation(learner, checkpoint), progress.speed)
        yield stretch

    def _seed_steps(self, seed: list[int], step: int) -> None:
        """All randomness follows from the position in the run, so a resumed run repeats an undisturbed one."""
        torch.manual_seed(int(np.random.SeedSequence([*seed, self.engine.rank, step]).generate_state(1)[0]))

    def _validate(self, learner: Learner, epoch: int, stretch: Stretch, checkpoint: Checkpoint) -> None:
        shards, history, epoch_steps = self.shards, checkpoint.history, self.schedule.epoch_steps
        reached = epoch if stretch.end == epoch_steps else epoch - 1 + stretch.end / epoch_steps
        loss = stretch.loss / (shards.weight("train") * (reached - epochs_reached(history)))
        stride = self.schedule.valid_stride(shards.rows["train"], shards.rows["valid"], _positive_rate(shards, "valid"))
        with learner.averaged() as model:
            valid = self.evaluator.evaluate(model, "valid", detailed=False, stride=stride)
            history.append(
                Validation(epoch=reached, train_logloss=loss, valid_auc=valid["auc"], valid_logloss=valid["logloss"])
            )
            if best_epoch(history) == reached:
                checkpoint.best = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        if self.engine.rank == 0:
            log.info("Epoch %.4g: train log loss %.4f, valid AUC %.4f (%s)", reached, loss, valid["auc"], stretch.speed)
            if self.curves:
                write_validation(self.curves, len(history), history[-1])
        checkpoint.reached(stretch.end % epoch_steps, loss=0.0)


def _loss_since_validation(learner: Learner, checkpoint: Checkpoint) -> float:
    loss = checkpoint.loss + learner.take_loss()
    if not math.isfinite(loss):
        raise diverged()
    return loss


def _positive_rate(shards: Shards, split: str) -> float:
    return shards.positive_weight(split) / shards.weight(split)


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
