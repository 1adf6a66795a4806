"""A trained model as a stage under `output`: its weights, and a manifest with its settings and metrics."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fieldwise import storage
from fieldwise.errors import InputError
from fieldwise.probes import make_probes
from fieldwise.settings import ModelSettings, TrainSettings
from fieldwise.shards import Shards
from fieldwise.stages import Stage, read_manifest, relative, resolve, write_manifest
from training.engines import Engine
from training.loop import Trained, Trainer
from training.model import ClickModel, own_code_digest, resolve_settings
from training.readers import load_reader
from training.reference import logits
from training.tensors import load_tensors, save_tensors

FORMAT_VERSION = 1
WEIGHTS = "weights.npz"


@dataclass(frozen=True)
class Run:
    """All that decides one training run."""

    output: str
    shards: Shards
    model: ModelSettings
    train: TrainSettings

    def to_json(self) -> dict[str, Any]:
        settings = {"model": self.model.model_dump(mode="json"), "train": self.train.model_dump(mode="json")}
        return {"output": self.output, "shards": self.shards.table, **settings}

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> Self:
        model, train = ModelSettings.model_validate(sent["model"]), TrainSettings.model_validate(sent["train"])
        return cls(sent["output"], Shards.open(sent["shards"]), model, train)

    def stage(self, kind: str = "models") -> Stage:
        return Stage(self.output, kind, FORMAT_VERSION, *self._inputs)

    @cached_property
    def _inputs(self) -> list[Any]:
        train = self.train.model_dump(exclude={"stall_seconds"})
        return [self.shards.id, resolve_settings(self.model), own_code_digest(self.model), train]

    @contextmanager
    def training(self, stage: Stage, engine: Engine) -> Iterator[tuple[Trainer, Trained]]:
        """Train, or go on training. The checkpoint is kept until the block has stored the result."""
        checkpoint = f"{self.output}/checkpoints/{stage.key}.npz"
        name = re.sub(r"\W", "_", f"{self.model.encoder.name:.40} {self.model.backbone.name:.40}")
        curves = f"{self.output}/tensorboard/{name}_seed{self.train.seed}_{stage.key}"
        trainer = Trainer(self.shards, self.train, engine, load_reader(self.train.reader), curves)
        yield trainer, trainer.fit(self.model, checkpoint)
        if engine.rank == 0:
            storage.remove(checkpoint)


def train_rank(run: Run, engine: Engine) -> None:
    """One rank's part in training. Rank 0 stores the result."""
    with run.training(run.stage(), engine) as (_, trained):
        if engine.rank == 0:
            _store(run, trained)


def _store(run: Run, trained: Trained) -> None:
    shards = run.shards
    with run.stage().attempt() as folder:
        save_tensors(f"{folder}/{WEIGHTS}", trained.model.state_dict())
        manifest = {
            "stats_id": shards.stats_id,
            "shards": relative(run.output, shards.table),
            "model": resolve_settings(run.model) | {"dim": trained.model.shape.dim},
            "probe_logits": _probe_logits(trained.model.cpu(), shards),
            "train": run.train.model_dump(),
            "history": trained.history,
            "metrics": trained.metrics,
            "speed": trained.speed and trained.speed.describe(),
        }
        write_manifest(folder, manifest)


@dataclass(frozen=True)
class StoredModel:
    output: str
    folder: str
    given_shards: Shards | None = None  # they may have moved since training

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder)

    @cached_property
    def shards(self) -> Shards:
        return self.given_shards or Shards.open(resolve(self.output, self.manifest["shards"]))

    def load(self) -> ClickModel:
        model = ClickModel(self.shards.statistics, ModelSettings.model_validate(self.manifest["model"]))
        model.load_state_dict(load_tensors(f"{self.folder}/{WEIGHTS}"))
        return model.eval()

    def load_as_trained(self) -> ClickModel:
        """Refuse a model that answers otherwise than it did when it was stored; the audit could not tell."""
        model = self.load()
        if not np.median(np.abs(np.subtract(_probe_logits(model, self.shards), self.manifest["probe_logits"]))) < 1e-3:
            raise InputError(
                f"The model in {self.folder} gives other scores after loading. An encoder or backbone of your own "
                "must keep all its state in parameters and buffers."
            )
        return model


def _probe_logits(model: ClickModel, shards: Shards) -> list[float]:
    stats = shards.statistics
    rows = make_probes(stats).slice(0, 16)
    return logits(model, stats.transform(rows), stats.ids(rows)).nan_to_num().tolist()
