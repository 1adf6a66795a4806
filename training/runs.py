"""A trained model as a stage under `output`: its weights, and a manifest with its settings and metrics."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fieldwise.audit.probes import make_probes
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from fieldwise.store.stages import Stage, read_manifest, relative, resolve, write_manifest
from training.data.readers import load_reader
from training.engines import Engine
from training.export.reference import logits
from training.loop.fit import Prepare, Trained, Trainer
from training.model.click_model import ClickModel, own_code_digest, resolve_settings
from training.model.tensors import load_tensors, save_tensors
from training.model.warm_start import WarmStart, check_same_parts

FORMAT_VERSION = 1
WEIGHTS = "weights.npz"


@dataclass(frozen=True)
class Parent:
    """The stored model that a run starts from."""

    folder: str  # relative to `output`
    refreshed: bool  # whether its weights are meant to meet new statistics


@dataclass(frozen=True)
class Run:
    """All that decides one training run."""

    output: str
    shards: Shards
    model: ModelSettings
    train: TrainSettings
    parent: Parent | None = None

    def to_json(self) -> dict[str, Any]:
        settings = {"model": self.model.model_dump(mode="json"), "train": self.train.model_dump(mode="json")}
        parent = self.parent and asdict(self.parent)
        return {"output": self.output, "shards": self.shards.table, "parent": parent, **settings}

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> Self:
        model, train = ModelSettings.model_validate(sent["model"]), TrainSettings.model_validate(sent["train"])
        parent = Parent(**sent["parent"]) if sent["parent"] else None
        return cls(sent["output"], Shards.open(sent["shards"]), model, train, parent)

    def stage(self, kind: str = "models") -> Stage:
        return Stage(self.output, kind, FORMAT_VERSION, *self._inputs)

    @cached_property
    def _inputs(self) -> list[Any]:
        unset = {key for key in ("patience_steps", "validate_steps") if getattr(self.train, key) is None}
        train = self.train.model_dump(exclude={"stall_seconds", "launcher", "interface", *unset})
        parent = self.parent and asdict(self.parent)
        return [self.shards.id, resolve_settings(self.model), own_code_digest(self.model), train, parent]

    @contextmanager
    def training(self, stage: Stage, engine: Engine, prepare: Prepare = None) -> Iterator[tuple[Trainer, Trained]]:
        """Train, or go on training. The checkpoint is kept until the block has stored the result."""
        checkpoint = f"{self.output}/checkpoints/{stage.key}.npz"
        name = re.sub(r"\W", "_", f"{self.model.encoder.name:.40} {self.model.backbone.name:.40}")
        curves = f"{self.output}/tensorboard/{name}_seed{self.train.seed}_{stage.key}"
        trainer = Trainer(self.shards, self.train, engine, load_reader(self.train.reader), curves)
        yield trainer, trainer.fit(self.model, checkpoint, prepare)
        if engine.rank == 0:
            storage.remove(checkpoint)


def settings_after(parent: "StoredModel", settings: ModelSettings, numeric: Collection[str]) -> ModelSettings:
    """For a warm start. Unless it is given, `dim` stays the parent's, however many fields there now are."""
    before = parent.manifest["model"]
    settings = settings.model_copy(update={"dim": settings.dim or before["dim"]})
    old = resolve_settings(ModelSettings.model_validate(before))
    check_same_parts(old, resolve_settings(settings), parent.statistics.numeric, numeric)
    return settings


def train_rank(run: Run, engine: Engine) -> None:
    """One rank's part in training. Rank 0 stores the result."""
    started: dict[str, Any] = {}

    def start_warm(model: ClickModel) -> bool:
        assert run.parent
        parent = StoredModel(run.output, resolve(run.output, run.parent.folder))
        start = WarmStart(parent.load(), parent.statistics, run.shards.statistics, run.parent.refreshed)
        start.apply(model)
        if engine.rank == 0:
            started.update(asdict(run.parent) | start.describe(model, run.shards))
        return not (start.added or start.retired or run.parent.refreshed)

    with run.training(run.stage(), engine, start_warm if run.parent else None) as (_, trained):
        if engine.rank == 0:
            _store(run, trained, started or None)


def _store(run: Run, trained: Trained, warm_start: dict[str, Any] | None) -> None:
    shards = run.shards
    with run.stage().attempt() as folder:
        save_tensors(f"{folder}/{WEIGHTS}", trained.model.state_dict())
        shards.statistics.save(folder)  # the weights mean nothing without them, and may outlive the shards
        manifest = {
            "stats_id": shards.stats_id,
            "shards": relative(run.output, shards.table),
            "model": resolve_settings(run.model) | {"dim": trained.model.shape.dim},
            "probe_logits": _probe_logits(trained.model.cpu(), shards.statistics),
            "train": run.train.model_dump(),
            "runtime": asdict(trained.runtime),
            "warm_start": warm_start,
            "history": trained.history,
            "metrics": trained.metrics,
            "speed": trained.speed and trained.speed.describe(),
        }
        write_manifest(folder, manifest, FORMAT_VERSION)


@dataclass(frozen=True)
class StoredModel:
    output: str
    folder: str
    given_shards: Shards | None = None  # they may have moved since training

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder, FORMAT_VERSION)

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.load(self.folder)

    @cached_property
    def shards(self) -> Shards:
        return self.given_shards or Shards.open(resolve(self.output, self.manifest["shards"]))

    def load(self) -> ClickModel:
        model = ClickModel(self.statistics, ModelSettings.model_validate(self.manifest["model"]))
        model.load_state_dict(load_tensors(f"{self.folder}/{WEIGHTS}"))
        return model.eval()

    def load_as_trained(self) -> ClickModel:
        """Refuse a model that answers otherwise than it did when it was stored; the audit could not tell."""
        model = self.load()
        if (
            not np.median(np.abs(np.subtract(_probe_logits(model, self.statistics), self.manifest["probe_logits"])))
            < 1e-3
        ):
            raise InputError(
                f"The model in {self.folder} gives other scores after loading. An encoder or backbone of your own "
                "must keep all its state in parameters and buffers."
            )
        return model


def _probe_logits(model: ClickModel, stats: Statistics) -> list[float]:
    rows = make_probes(stats).slice(0, 16)
    return logits(model, stats.transform(rows), stats.ids(rows)).nan_to_num().tolist()
