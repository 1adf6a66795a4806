"""One training run as a stage: what decides it, and each rank's work from the start to the stored model."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Self

from pydantic import TypeAdapter

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import DEFAULT_TASKS, TASKS, Task
from fieldwise.shards.table import Shards
from fieldwise.store import layout, storage
from fieldwise.store.layout import ResultKind
from fieldwise.store.manifests import write_manifest
from fieldwise.store.records import Record
from fieldwise.store.stages import Stage
from training.data.readers import load_reader
from training.engines import Engine
from training.loop.fit import Prepare, Prepared, Trained, Trainer
from training.manifest import ModelManifest, WarmStartReport
from training.model.click_model import ClickModel
from training.model.parts import check_same_parts, resolve_model, user_code_digest
from training.model.tensors import save_tensors
from training.model.warm_start import WarmStart
from training.stored_model import WEIGHTS, StoredModel, probe_logits

# Settings that cannot change a model, and so are no part of its stage's key.
_NOT_IN_KEY = ("stall_seconds", "launcher", "interface")
# Settings that older stored models lack. They are left out while they are unset, so that those models are reused.
_IN_KEY_ONLY_IF_SET = ("patience_steps", "validate_steps")


class Parent(Record):
    """The stored model that a run starts from."""

    folder: str  # relative to `output`
    refreshed: bool  # True with `--refresh-statistics`, which keeps its weights but not its statistics


class TaskPlan(Record):
    """A `Task` in the form that is sent to another process."""

    kind: str
    options: dict[str, Any]  # the values of its fields

    def to_task(self) -> Task:
        return TypeAdapter(TASKS[self.kind]).validate_python(self.options)


class SerializedRun(Record):
    """A `Run` in the form that is sent to another process."""

    output: str
    shards: str  # the table's location
    model: ModelSettings
    train: TrainSettings
    parent: Parent | None
    tasks: list[TaskPlan]


@dataclass(frozen=True)
class Run:
    """The inputs of one training run."""

    output: str
    shards: Shards
    model: ModelSettings
    train: TrainSettings
    parent: Parent | None = None
    tasks: Sequence[Task] = DEFAULT_TASKS  # those whose labels the shards hold, the main one first

    def to_plan(self) -> SerializedRun:
        return SerializedRun(
            output=self.output,
            shards=self.shards.table,
            model=self.model,
            train=self.train,
            parent=self.parent,
            tasks=[TaskPlan(kind=task.kind, options=asdict(task)) for task in self.tasks],
        )

    @classmethod
    def from_plan(cls, plan: SerializedRun) -> Self:
        tasks = tuple(task.to_task() for task in plan.tasks)
        return cls(plan.output, Shards.open(plan.shards), plan.model, plan.train, plan.parent, tasks)

    def stage(self, kind: ResultKind = layout.MODELS) -> Stage:
        return Stage(self.output, kind, *self._key_inputs)

    @cached_property
    def _key_inputs(self) -> list[object]:
        """The tasks are not among them, because the shards' id covers them."""
        train = self.train.model_dump(exclude=set(_NOT_IN_KEY))
        for key in _IN_KEY_ONLY_IF_SET:
            if train[key] is None:
                del train[key]
        return [self.shards.id, resolve_model(self.model), user_code_digest(self.model), train, self.parent]

    @contextmanager
    def training(
        self, stage: Stage, engine: Engine, prepare: Prepare | None = None
    ) -> Iterator[tuple[Trainer, Trained]]:
        """Train, or go on training. The checkpoint is removed only after the block, which should store the result."""
        checkpoint = layout.checkpoint_file(self.output, stage.key)
        npz_checkpoint = layout.npz_checkpoint_file(self.output, stage.key)
        curves = layout.curves_folder(self.output, self._curves_name(), stage.key)
        trainer = Trainer(self.shards, self.train, engine, load_reader(self.train.reader), curves, self.tasks)
        yield trainer, trainer.fit(self.model, checkpoint, prepare, older_checkpoint=npz_checkpoint)
        if engine.rank == 0:
            storage.remove(npz_checkpoint)
            storage.remove(checkpoint)

    def _curves_name(self) -> str:
        """The run's name in TensorBoard, such as knots_ensemble_seed0."""
        name = f"{self.model.encoder.name:.40}_{self.model.backbone.name:.40}_seed{self.train.seed}"
        return re.sub(r"\W", "_", name)


def warm_start_settings(parent: StoredModel, settings: ModelSettings, numeric: Collection[str]) -> ModelSettings:
    """Return the settings for a warm start from `parent`, or raise an InputError if its weights do not fit them.

    `numeric` names the new model's numeric fields. Unless the config gives `dim`, it stays the parent's, although its
    default depends on the number of fields.
    """
    old = resolve_model(parent.manifest.model.to_settings())
    settings = settings.model_copy(update={"dim": settings.dim or old.dim})
    check_same_parts(old, resolve_model(settings), parent.statistics.numeric, numeric)
    return settings


def train_rank(run: Run, engine: Engine) -> None:
    """Do one rank's part of a run. Rank 0 stores the model."""
    prepare = partial(_start_from_parent, run, run.parent, engine) if run.parent else None
    with run.training(run.stage(), engine, prepare) as (_, trained):
        if engine.rank == 0:
            _store(run, trained)


def _start_from_parent(run: Run, parent: Parent, engine: Engine, model: ClickModel) -> Prepared:
    """Give a model its parent's weights. They are all trained if the fields and the statistics are the parent's."""
    stored = StoredModel(run.output, layout.resolve(run.output, parent.folder))
    start = WarmStart(stored.load(), stored.statistics, run.shards.statistics, parent.refreshed)
    start.apply(model)
    report = None
    if engine.rank == 0:
        report = WarmStartReport(
            folder=parent.folder,
            refreshed=parent.refreshed,
            added=start.added,
            retired=start.retired,
            prediction_shift=start.prediction_shift(model, run.shards),
        )
    has_changed = start.added or start.retired or parent.refreshed
    return Prepared(is_trained=not has_changed, warm_start=report)


def _store(run: Run, trained: Trained) -> None:
    shards = run.shards
    model = trained.model.cpu()
    with run.stage().attempt() as folder:
        save_tensors(f"{folder}/{WEIGHTS}", model.state_dict())
        shards.statistics.save(folder)  # the weights mean nothing without them, and may outlive the shards
        manifest = ModelManifest(
            stats_id=shards.stats_id,
            shards=layout.relative(run.output, shards.table),
            task_kinds=[task.kind for task in run.tasks],
            model=resolve_model(run.model).model_copy(update={"dim": model.shape.dim}),
            probe_logits=probe_logits(model, shards.statistics),
            train=run.train,
            runtime=trained.runtime,
            warm_start=trained.warm_start,
            history=trained.history,
            metrics=trained.evaluation,
            speed=trained.speed.throughput() if trained.speed else None,
        )
        write_manifest(folder, manifest)
