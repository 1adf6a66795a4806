"""What every kind of task declares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.data.tasks.metrics import Metric
from fieldwise.errors import listing
from fieldwise.gates.names import Gate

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
    """One thing to predict: how its label is read, and which metrics and gates judge a model of it."""

    kind: ClassVar[str]  # its key in `TASKS`, and that of its head in `HEADS`

    # These count only for a run's main task.
    main_metric: ClassVar[Metric]  # early stopping keeps the weights that are best by it
    loss_metric: ClassVar[Metric]  # the head's loss, as measured on held-out rows
    label_gates: ClassVar[frozenset[Gate]]  # those that apply, of the gates that read labels; the others always do

    label: str  # the name of a source column

    @property
    def name(self) -> str:
        """What tells this task from a run's others."""
        return self.label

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

    def informative_share(self, mean_label: float) -> float:
        """Return the share of the rows that decides how precisely the main metric is measured."""
        return 1.0
