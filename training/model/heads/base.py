"""What every head declares."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from torch import Tensor, nn

from fieldwise.shards.table import Shards
from training.evaluation.accumulator import Accumulator, Slices


class Head(nn.Module, ABC):
    """One task's part of a model: its output layer, loss, link and metrics.

    A head can be built without arguments, to load stored weights into. `forward` and `row_losses` run within the
    training step, so they keep to the rules of `training.loop.graphs`: fixed shapes, and no value read on the host.
    """

    width: ClassVar[int] = 1  # how many of the backbone's features it takes

    @classmethod
    def check_labels(cls, shards: Shards, task_index: int) -> None:
        """Raise an InputError if this task's labels in the train and valid rows do not allow training."""

    @classmethod
    def for_training(cls, shards: Shards, task_index: int) -> Self:
        """Build the head that starts training on these shards. The main task has the index 0."""
        return cls()

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Map features, (batch, members, width), to logits, (batch, members)."""

    @abstractmethod
    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each row's loss, (batch,), averaged over the members. It must be finite for padding, labelled 0."""

    def as_served(self, logits: Tensor) -> Tensor:
        """Combine the members' logits into the one that is evaluated and served, (batch,)."""
        return logits.mean(dim=1)

    @abstractmethod
    def link(self, logits: Tensor) -> Tensor:
        """Turn served logits into predictions on the scale of the label."""

    @abstractmethod
    def accumulator(self, slices: Slices, grouped: bool) -> Accumulator:
        """Start measuring served logits on this head's device."""

    def continue_from(self, old: Self) -> None:
        """Take over what the head of an earlier model has learnt."""
        self.load_state_dict(old.state_dict())
