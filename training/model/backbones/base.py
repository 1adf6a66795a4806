"""What backbones share. Definitions follow FuxiCTR, and the default sizes follow NumEmbBench."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from encoders.base import linear, relu_network

Width = Annotated[int, Field(ge=1, le=65_536)]
Layers = Annotated[int, Field(ge=1, le=16)]
Hidden = Annotated[tuple[Width, ...], Field(min_length=1, max_length=16)]
HIDDEN = (256, 128, 64)


@dataclass(frozen=True)
class FieldShape:
    """A backbone's input is (batch, fields, dim): the numeric fields' vectors, then the categorical ones."""

    numeric: int
    categorical: int
    dim: int

    @property
    def fields(self) -> int:
        return self.numeric + self.categorical

    @property
    def flat(self) -> int:
        return self.fields * self.dim

    @property
    def pairs(self) -> int:
        return self.fields * (self.fields - 1) // 2


class Backbone(nn.Module):
    """Maps field vectors to one logit a row, or to (batch, members) for an ensemble."""

    first_order = False  # whether the model adds a logistic-regression term


class Mlp(nn.Module):
    """Hidden layers and then one logit."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.layers = relu_network([inputs, *hidden], dropout).append(linear([inputs, *hidden][-1], 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.flatten(1))[:, 0]


class Pairs(nn.Module):
    """The indices of all pairs of fields i < j, in row-major order."""

    left: Tensor
    right: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        left, right = torch.triu_indices(fields, fields, offset=1)
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)

    def dots(self, vectors: Tensor) -> Tensor:
        return (vectors @ vectors.mT).flatten(1).index_select(1, self.left * vectors.shape[1] + self.right)
