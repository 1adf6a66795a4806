"""A trained model as a stage under `output`: its weights, and a manifest with its settings and metrics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwise import storage
from fieldwise.errors import InputError
from fieldwise.probes import make_probes
from fieldwise.settings import ModelSettings, TrainSettings
from fieldwise.shards import Shards
from fieldwise.stages import Stage, read_manifest, relative, resolve, write_manifest
from training.engines import Engine
from training.loop import Trainer
from training.model import ClickModel, own_code_digest, resolve_settings
from training.readers import load_reader
from training.reference import logits
from training.tensors import load_tensors, save_tensors

FORMAT_VERSION = 1
WEIGHTS = "weights.npz"


def model_stage(output: str, shards: Shards, model: ModelSettings, train: TrainSettings) -> Stage:
    settings = train.model_dump(exclude={"stall_seconds"})
    return Stage(output, "models", FORMAT_VERSION, shards.id, resolve_settings(model), own_code_digest(model), settings)


def train_rank(output: str, shards: Shards, model: ModelSettings, train: TrainSettings, engine: Engine) -> None:
    """One rank's part in training. Rank 0 stores the result."""
    stage = model_stage(output, shards, model, train)
    checkpoint = f"{output}/checkpoints/{stage.key}.npz"
    trained = Trainer(shards, train, engine, load_reader(train.reader)).fit(model, checkpoint)
    if engine.rank > 0:
        return
    with stage.attempt() as folder:
        save_tensors(f"{folder}/{WEIGHTS}", trained.model.state_dict())
        manifest = {
            "stats_id": shards.stats_id,
            "shards": relative(output, shards.table),
            "model": resolve_settings(model) | {"dim": trained.model.shape.dim},
            "probe_logits": _probe_logits(trained.model.cpu(), shards),
            "train": train.model_dump(),
            "history": trained.history,
            "metrics": trained.metrics,
            "speed": trained.speed and trained.speed.describe(),
        }
        write_manifest(folder, manifest)
    storage.remove(checkpoint)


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
