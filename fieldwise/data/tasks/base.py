"""What every kind of task declares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.data.tasks.metrics import Metrics
from fieldwise.errors import listing

Floats = NDArray[np.float64]
Labels = NDArray[np.float32]


@dataclass(frozen=True)
class Target:
    """What a model predicts, as a release records it. Two models' scores mean the same if their targets are equal."""

    label: str
    positive: tuple[str, ...] = ()  # empty for the usual values, however the config spells them

    def __str__(self) -> str:
        if self.positive:
            return f"{self.label!r} being {listing(self.positive)}"
        return repr(self.label)


@dataclass(frozen=True)
class Task(ABC):
    """One thing to predict: how its label is read, how a logit becomes a prediction, and how that is measured."""

    kind: ClassVar[str]  # its key in `TASKS`, and that of its head in `HEADS`

    label: str  # the name of a source column

    @property
    def columns(self) -> tuple[str, ...]:
        """The source columns that `read` needs."""
        return (self.label,)

    @property
    def target(self) -> Target:
        return Target(self.label)

    def cache_key(self) -> dict[str, Any]:
        """The task's part of a stage's key. Changing it makes every user rebuild those stages."""
        options = asdict(self)
        label = options.pop("label")
        return {"name": label, **options}

    @abstractmethod
    def read(self, columns: Mapping[str, Column]) -> Labels:
        """Return each row's label as shards store it. A value that is no valid label raises an InputError."""

    def positives(self, labels: Labels) -> NDArray[np.bool_]:
        """Mark the rows that statistics count as positive, and that `keep_negatives` never drops."""
        return labels > 0

    @abstractmethod
    def link(self, logits: Floats) -> Floats:
        """Turn a model's logits into predictions on the scale of the label."""

    @abstractmethod
    def inverse_link(self, predictions: Floats) -> Floats:
        """Turn predictions back into finite logits."""

    @abstractmethod
    def measure(self, predictions: Floats, labels: Floats, weights: Floats) -> Metrics:
        """Compute the exact metrics of rows that are held in memory."""
