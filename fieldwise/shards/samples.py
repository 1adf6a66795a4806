"""The samples of raw rows in a model's shards. They stand in for its data when the source no longer has that data."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.errors import ForbiddenError, InputError, NewerFormatError
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards, read_sample
from fieldwise.store.layout import resolve
from fieldwise.store.manifests import Manifest, read_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    """A random sample of one split."""

    rows: pa.Table  # the raw values of the model's fields
    labels: NDArray[np.float64]
    weights: NDArray[np.float64]

    @classmethod
    def read(cls, shards: Shards, split: str) -> Self:
        rows, packed = read_sample(shards, split)
        labels, weights = shards.layout.labels_and_weights(packed)
        return cls(rows, labels.astype(np.float64), weights.astype(np.float64))


class _TrainedOn(Manifest):
    """The one key of a model's manifest that is needed here."""

    FORMAT_VERSION = 2  # that of `training.manifest.ModelManifest`, which this package cannot import

    shards: str


@dataclass(frozen=True)
class Samples:
    """The samples of the rows that a model was trained and validated on."""

    shards: Shards
    train: Sample
    valid: Sample

    @classmethod
    def of(cls, output: str, bundle: Bundle) -> Self | None:
        """Read the samples of a bundle's model. The result is None if its shards are gone or damaged."""
        try:
            model = read_manifest(resolve(output, bundle.trained), _TrainedOn)
            shards = Shards.open(resolve(output, model.shards))
            return cls(shards, Sample.read(shards, "train"), Sample.read(shards, "valid"))
        except (ForbiddenError, NewerFormatError):
            raise
        except InputError as error:
            log.warning("The rows that %s was trained on are not at hand: %s", bundle.folder, error)
            return None
