"""The raw rows that a model's shards keep of each split. They stand for its data where the source cannot."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from fieldwise.errors import ForbiddenError, InputError
from fieldwise.gates.histogram import Floats
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards, read_sample
from fieldwise.store.stages import read_manifest, resolve

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    rows: pa.Table  # the model's fields
    labels: Floats
    weights: Floats

    @classmethod
    def read(cls, shards: Shards, split: str) -> Self:
        rows, packed = read_sample(shards, split)
        labels, weights = shards.layout.labels_and_weights(packed)
        return cls(rows, labels.astype(np.float64), weights.astype(np.float64))


@dataclass(frozen=True)
class Samples:
    shards: Shards
    train: Sample
    valid: Sample

    @classmethod
    def of(cls, output: str, bundle: Bundle) -> Self | None:
        """None if the bundle's shards are gone or damaged."""
        try:
            model = read_manifest(resolve(output, bundle.description["trained"]))
            shards = Shards.open(resolve(output, model["shards"]))
            return cls(shards, Sample.read(shards, "train"), Sample.read(shards, "valid"))
        except ForbiddenError:
            raise
        except InputError as absence:
            log.warning("The rows that %s was trained on are not at hand: %s", bundle.folder, absence)
            return None
