"""A trained model's folder under `output`: its weights, its statistics, and its manifest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldwise.audit.probes import make_probes
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from fieldwise.store.layout import resolve
from fieldwise.store.manifests import read_manifest
from training.export.reference import served_logits
from training.manifest import ModelManifest
from training.model.click_model import ClickModel
from training.model.heads import HEADS
from training.model.tensors import load_tensors

WEIGHTS = "weights.safetensors"
FORMAT_1_WEIGHTS = "weights.npz"

PROBE_ROWS = 16
PROBE_TOLERANCE = 1e-3  # for the median difference of their logits


@dataclass(frozen=True)
class StoredModel:
    output: str
    folder: str
    given_shards: Shards | None = None  # overrides the manifest, since the shards may have moved since training

    @cached_property
    def manifest(self) -> ModelManifest:
        return read_manifest(self.folder, ModelManifest)

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.load(self.folder)

    @cached_property
    def shards(self) -> Shards:
        return self.given_shards or Shards.open(resolve(self.output, self.manifest.shards))

    def load(self) -> ClickModel:
        """Build the model with its stored weights, in evaluation mode."""
        heads = [HEADS[kind]() for kind in self.manifest.task_kinds]
        model = ClickModel(self.statistics, self.manifest.model.to_settings(), heads)
        model.load_state_dict(load_tensors(self._weights_file()))
        return model.eval()

    def _weights_file(self) -> str:
        npz_file = f"{self.folder}/{FORMAT_1_WEIGHTS}"
        return npz_file if storage.exists(npz_file) else f"{self.folder}/{WEIGHTS}"

    def load_as_trained(self) -> ClickModel:
        """Load the model, and refuse it if it does not score as it did when it was stored.

        The parity audit could not tell, because it compares a bundle with the loaded model.
        """
        model = self.load()
        differences = np.subtract(probe_logits(model, self.statistics), self.manifest.probe_logits)
        is_close = np.median(np.abs(differences)) < PROBE_TOLERANCE
        if not is_close:
            raise InputError(
                f"The model in {self.folder} gives other scores after loading. An encoder or backbone of your own "
                "must keep all its state in parameters and buffers."
            )
        return model


def probe_logits(model: ClickModel, stats: Statistics) -> list[float]:
    """Score a few synthetic rows, which are always the same for the same statistics."""
    rows = make_probes(stats).slice(0, PROBE_ROWS)
    return served_logits(model, stats.blocks(rows)).nan_to_num().tolist()
