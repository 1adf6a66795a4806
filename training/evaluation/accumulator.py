"""How a head measures its logits: rows are added on the device, and the metrics are read once at the end."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from fieldwise.data.tasks import Metrics
from training.engines import Engine

# For each column that metrics are sliced by, its values in the order of their ids.
Slices = Mapping[str, Sequence[str]]


class ScoredRows(NamedTuple):
    logits: Tensor  # as served
    labels: Tensor
    weights: Tensor
    slice_ids: Tensor  # (rows, slice columns)
    groups: Tensor | None  # 64-bit hashes; 0 for a row without a group


class Accumulator(ABC):
    """The sums behind one task's metrics. Their memory must not grow with the rows."""

    @abstractmethod
    def add(self, rows: ScoredRows) -> None:
        """Add some of this rank's rows. If there are groups, the rows of each must arrive consecutively."""

    @abstractmethod
    def result(self, engine: Engine) -> Metrics:
        """Return the metrics over all ranks' rows. Every rank must call this, and all get the same result."""
