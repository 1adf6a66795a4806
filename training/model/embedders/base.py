"""What turns the block of a further kind of field into the fields' vectors."""

from abc import ABC, abstractmethod
from typing import Self

from torch import Tensor, nn

from training.model.field_axes import Keys


class Embedder(nn.Module, ABC):
    """The model's part for one kind of field. Its weights are trained by the dense optimiser.

    The constructor takes the kind's fitted fields by name, in the order of the block, and then `dim`. The capacity
    check also calls it on the meta device, where a tensor has no values to read.
    """

    @abstractmethod
    def forward(self, block: Tensor) -> Tensor:
        """Map the kind's block, (batch, width), to one vector for each field, (batch, fields, dim).

        This is part of the training step's graph and of the bundle's, so it must not branch on the block's values. The
        vectors must be finite for missing values, and for the rows of zeros that pad a batch.
        """

    @abstractmethod
    def continue_from(self, old: Self, old_keys: Keys, keys: Keys) -> None:
        """Copy the weights of the fields that a warm start keeps, for example with `carry_rows`.

        There is a key for each field of `old`, and for each field of this embedder. A kept field has the same in both.
        """
