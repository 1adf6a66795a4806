"""The training loop: epochs, validations and early stopping. It works with any engine and any reader."""

import logging
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import DEFAULT_TASKS, SplitMetrics, Task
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
from training.loop.recipe import choose_average, choose_batch_size, choose_compile, choose_learning_rate
from training.loop.schedule import Schedule, best_epoch, epochs_reached, epochs_without_gain
from training.loop.watchdog import Watchdog
from training.manifest import Runtime, Validation, WarmStartReport
from training.model.capacity import check_capacity
from training.model.click_model import ClickModel
from training.model.heads import HEADS

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """What was done to a model before its first step."""

    is_trained: bool = False  # whether all of its weights are trained already, so that it takes smaller steps
    warm_start: WarmStartReport | None = None  # only rank 0 has one


# Changes a new model's weights in place, before its first step.
type Prepare = Callable[[ClickModel], Prepared]


class Interval(NamedTuple):
    """The steps from one validation to the next. It never spans two epochs."""

    end: int  # the steps of its epoch that are done
    loss: float  # summed over the rows
    speed: Speed


@dataclass(frozen=True)
class Trained:
    model: ClickModel  # with the averaged weights of the best validation
    history: list[Validation]
    evaluation: SplitMetrics
    speed: Speed | None  # of the steps that this process took, if it took any
    runtime: Runtime
    warm_start: WarmStartReport | None


class Trainer:
    """One rank's part in training models on a set of shards."""

    def __init__(
        self,
        shards: Shards,
        settings: TrainSettings,
        engine: Engine,
        reader: Reader,
        curves: str | None = None,
        tasks: Sequence[Task] = DEFAULT_TASKS,
    ) -> None:
        """`curves` is a folder for TensorBoard. `tasks` are those whose labels the shards hold, the main one first."""
        self.shards = shards
        self.settings = settings
        self.engine = engine
        self.reader = reader
        self.curves = curves
        self.tasks = tasks

        self._train_rows = shards.rows["train"]
        gpus = engine.size if engine.device.type == "cuda" else 0
        self.batch_size = choose_batch_size(settings, self._train_rows, gpus)
        self.schedule = Schedule.choose(settings, self._train_rows, self.batch_size)
        self.watchdog = Watchdog(settings.stall_seconds)
        self.loader = Loader(shards, self.batch_size, engine, reader, self.watchdog)
        self.evaluator = Evaluator(self.loader, settings, tasks)

    def fit(
        self,
        model_settings: ModelSettings,
        checkpoint_file: str | None = None,
        prepare: Prepare | None = None,
        older_checkpoint: str | None = None,
    ) -> Trained:
        """Train until the main task's validation metric stops improving, and evaluate the best weights.

        The run keeps writing `checkpoint_file`, and resumes from it if it exists. If it does not, the run resumes
        from `older_checkpoint`, the name that an earlier version of Fieldwise gave that file.
        """
        with self.watchdog:
            model = self._build_model(model_settings)
            prepared = prepare(model) if prepare else Prepared()
            learner = self._learner_for(model, prepared.is_trained)
            if self.engine.rank == 0:
                log.info("Training on %s", learner.runtime)
            checkpoint = self._new_checkpoint(checkpoint_file, learner)
            if checkpoint_file:
                checkpoint.resume([checkpoint_file, older_checkpoint] if older_checkpoint else [checkpoint_file])
            speed = self._train_until_over(learner, checkpoint)

            model = learner.model.eval()
            model.load_state_dict(checkpoint.best_weights)
            valid = self.evaluator.evaluate(model, "valid")
            test = self.evaluator.evaluate(model, "test")
        evaluation = SplitMetrics(valid=valid, test=test)
        measured_speed = speed if speed.rows else None
        return Trained(model, checkpoint.history, evaluation, measured_speed, learner.runtime, prepared.warm_start)

    def build_learner(self, model_settings: ModelSettings) -> Learner:
        """Check that training can work, and build a new model and its learner."""
        return self._learner_for(self._build_model(model_settings), is_trained=False)

    def _learner_for(self, model: ClickModel, is_trained: bool) -> Learner:
        chosen = {
            "compile": choose_compile(self.settings, self._train_rows, self.engine.device, model.has_user_parts),
            "learning_rate": choose_learning_rate(self.settings, self.batch_size, is_trained),
        }
        settings = self.settings.model_copy(update=chosen)
        average = choose_average(self.settings, self._train_rows // self.batch_size)
        return Learner(model, settings, self.engine, self.shards.layout, self.loader.rank_rows, average, is_trained)

    def _build_model(self, settings: ModelSettings) -> ClickModel:
        stats = self.shards.statistics
        check_trainable(self.shards, self.tasks)
        head_types = [HEADS[task.kind] for task in self.tasks]
        outputs = sum(head_type.width for head_type in head_types)
        check_capacity(stats, settings, self.loader.rank_rows, self.engine.device, self.engine.local_size, outputs)
        torch.manual_seed(self.settings.seed)
        heads = [head_type.for_training(self.shards, index) for index, head_type in enumerate(head_types)]
        return ClickModel(stats, settings, heads)

    def _new_checkpoint(self, location: str | None, learner: Learner) -> Checkpoint:
        return Checkpoint(location, learner, self._train_rows, self.schedule.epoch_steps)

    def _train_until_over(self, learner: Learner, checkpoint: Checkpoint) -> Speed:
        history = checkpoint.history
        speed = Speed()
        while not self.schedule.is_over(history):
            epoch = int(epochs_reached(history)) + 1
            learner.scale_learning_rate(self.settings.plateau_factor ** epochs_without_gain(history))
            with closing(self.train_epoch(learner, epoch, checkpoint)) as intervals:
                for interval in intervals:
                    speed += interval.speed
                    self._validate(learner, epoch, interval, checkpoint)
                    if self.schedule.is_over(history):
                        break
        return speed

    def train_epoch(
        self, learner: Learner, epoch: int, checkpoint: Checkpoint | None = None
    ) -> Generator[Interval, None, None]:
        """Take the steps that are left of an epoch, and yield wherever a validation is due. Epochs count from 1."""
        checkpoint = checkpoint or self._new_checkpoint(None, learner)
        first_step = checkpoint.step
        plan = self.loader.plan_epoch([self.settings.seed, epoch])
        mean_weight = self.shards.weight("train") / self._train_rows
        self._seed_steps(epoch, first_step)
        with self.loader.progress(f"Epoch {epoch}", plan, first_step) as progress:
            for step, words in enumerate(self.loader.read(plan, progress, first_step), first_step):
                expected_weight = float(plan.global_step_rows[step]) * mean_weight
                learner.step(words, expected_weight)
                steps_done = step + 1
                if steps_done == self.schedule.epoch_steps:
                    continue  # the last interval is yielded below, once the loader has checked that every row came
                if steps_done % self.schedule.validate_steps == 0:
                    interval = Interval(steps_done, _loss_since_validation(learner, checkpoint), progress.speed)
                    with progress.paused():
                        yield interval
                    self._seed_steps(epoch, steps_done)
                elif steps_done % self.settings.checkpoint_steps == 0:
                    learner.synchronize()
                    checkpoint.reached(steps_done, _loss_since_validation(learner, checkpoint))
                    self._seed_steps(epoch, steps_done)
            interval = Interval(self.schedule.epoch_steps, _loss_since_validation(learner, checkpoint), progress.speed)
        yield interval

    def _seed_steps(self, epoch: int, steps_done: int) -> None:
        """Reseed wherever a run can resume, so that a resumed run repeats an undisturbed one."""
        position = [self.settings.seed, epoch, self.engine.rank, steps_done]
        (seed,) = np.random.SeedSequence(position).generate_state(1)
        torch.manual_seed(int(seed))

    def _validate(self, learner: Learner, epoch: int, interval: Interval, checkpoint: Checkpoint) -> None:
        """Measure the averaged weights, keep them if they are the best so far, and save the checkpoint."""
        history = checkpoint.history
        epoch_steps = self.schedule.epoch_steps
        reached = epoch if interval.end == epoch_steps else epoch - 1 + interval.end / epoch_steps
        interval_weight = self.shards.weight("train") * (reached - epochs_reached(history))

        with learner.averaged() as model:
            validation = self._measure(model, reached, train_loss=interval.loss / interval_weight)
            history.append(validation)
            if best_epoch(history) == reached:
                weights = model.state_dict()
                checkpoint.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

        if self.engine.rank == 0:
            loss = self.tasks[0].loss_metric
            train = f"train {loss.title} {validation.train_loss:.4f}"
            valid = f"valid {validation.metric.title} {validation.valid_value:.4f}"
            log.info("Epoch %.4g: %s, %s (%s)", reached, train, valid, interval.speed)
            if self.curves:
                write_validation(self.curves, len(history), validation, loss)
        checkpoint.reached(interval.end % epoch_steps, loss=0.0)

    def _measure(self, model: ClickModel, reached: float, train_loss: float) -> Validation:
        task = self.tasks[0]
        mean_label = self.shards.positive_weight("valid") / self.shards.weight("valid")
        informative_share = task.informative_share(mean_label)
        stride = self.schedule.valid_stride(self._train_rows, self.shards.rows["valid"], informative_share)
        metrics = self.evaluator.evaluate(model, "valid", detailed=False, stride=stride)
        return Validation(
            epoch=reached,
            train_loss=train_loss,
            valid_value=task.main_metric.value_in(metrics),
            valid_loss=task.loss_metric.value_in(metrics),
            metric=task.main_metric,
        )


def _loss_since_validation(learner: Learner, checkpoint: Checkpoint) -> float:
    loss = checkpoint.loss + learner.take_loss()
    if not math.isfinite(loss):
        raise diverged()
    return loss


def check_trainable(shards: Shards, tasks: Sequence[Task]) -> None:
    """Raise an InputError if a shard file is missing or cut short, or if the labels do not allow training."""
    shards.check_files()
    if len(tasks) != shards.layout.tasks:
        raise InputError(f"{shards.table} holds labels for {shards.layout.tasks} tasks, but the run has {len(tasks)}.")
    for index, task in enumerate(tasks):
        HEADS[task.kind].check_labels(shards, index)
