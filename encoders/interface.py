"""Everything that training, export, tuning and the report may ask of an encoder."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from encoders.ops.lookup import Bins
from fieldwise.stats.statistics import Statistics

Floats = NDArray[np.float64]
Keys = NDArray[np.int64]  # one number for each field, which is the same in an old model and in its successor


@dataclass(frozen=True)
class Tuning:
    """An encoder's most sensitive option, and the values that `compare` tries after the default."""

    option: str
    values: tuple[float, ...]


@dataclass(frozen=True)
class Encoding:
    """How an encoder divides up one field, in raw units. The report draws it."""

    edges: Floats | None = None
    learnt_edges: Floats | None = None
    weights_at: Floats | None = None  # the values at which `weights` were computed
    weights: Floats | None = None  # (values, soft buckets)


class Encoder(nn.Module):
    """A module from (batch, fields) to (batch, outputs, dim). A subclass overrides the defaults that do not fit it."""

    tuning: ClassVar[Tuning | None] = None
    learning_rate_factor = 1.0  # for this module's parameters, but not for those of its submodules
    is_smooth = False  # if true, `export.tabulate` may replace it by a lookup table
    pools_fields = False  # if true, an output vector belongs to no single field

    # The buffers that a warm start keeps when the fields change. All others follow from the new statistics.
    step_counters: tuple[str, ...] = ()  # copied whole
    running_buffers: tuple[str, ...] = ()  # one row a field, copied for the fields whose statistics are unchanged

    # These two are set only during a training step.
    is_real: Tensor | None = None  # (batch,): false for the rows that pad the batch
    penalty: Tensor | None = None  # an extra loss, which the forward pass may leave here

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.width = width  # the number of fields
        self.outputs = outputs  # the number of vectors

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """`context` holds the categorical fields' vectors, (batch, categorical fields, dim). Few encoders use it."""
        raise NotImplementedError

    def take_penalty(self) -> Tensor | None:
        """The extra loss of the last forward pass. It is cleared, so that it counts only once."""
        penalty = self.penalty
        if penalty is not None:
            self.penalty = None
        return penalty

    def freeze(self) -> None:
        """Prepare for serving. The encoder learns nothing afterwards."""

    def known_edges(self) -> dict[str, Floats]:
        """By field, the raw values at which the output jumps or bends. The parity audit probes around them."""
        edges: dict[str, Floats] = {}
        for child in self.children():
            if isinstance(child, Bins):
                edges |= child.raw_edges
        return edges

    def describe_fields(self, stats: Statistics) -> list[Encoding]:
        """An `Encoding` for each of this encoder's fields, or none if there is nothing to draw."""
        return []

    def field_axes(self, keys: Keys) -> dict[str, list[list[Keys]]]:
        """For a warm start: by parameter name, the keys along each axis, up to the one that runs over the fields.

        By default that is the first axis of this module's parameters. Those of its submodules serve all fields.
        """
        parameters = self.named_parameters(recurse=False)
        return {name: [[keys]] for name, parameter in parameters if len(parameter) == len(keys)}


class PlainEncoder(Encoder):
    """Gives the defaults above to a user's encoder that is a plain `nn.Module`."""

    def __init__(self, module: nn.Module, width: int) -> None:
        super().__init__(width, outputs=getattr(module, "outputs", width))
        self.module = module

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.module(x)


def as_encoder(module: nn.Module, width: int) -> Encoder:
    """The module as an `Encoder`. A model holds the module itself, so that its weights keep their names."""
    return module if isinstance(module, Encoder) else PlainEncoder(module, width)


def encoders_in(module: nn.Module) -> list[Encoder]:
    """Every encoder within a module, at any depth."""
    return [inner for inner in module.modules() if isinstance(inner, Encoder)]
