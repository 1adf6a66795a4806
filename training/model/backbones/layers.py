"""The options and layers that backbones share. Definitions follow FuxiCTR, and default sizes follow NumEmbBench."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from encoders.parameters import linear_layer, relu_network

Width = Annotated[int, Field(ge=1, le=65_536)]
Count = Annotated[int, Field(ge=1, le=16)]
Hidden = Annotated[tuple[Width, ...], Field(min_length=1, max_length=16)]
HIDDEN = (256, 128, 64)


class Mlp(nn.Module):
    """Hidden layers with ReLU over the flattened input, and then a linear layer."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], outputs: int, dropout: float) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.layers = relu_network(sizes, dropout)
        self.layers.append(linear_layer(sizes[-1], outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.flatten(1))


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
        """Return the dot product of each pair, (batch, pairs)."""
        fields = vectors.shape[1]
        all_dots = (vectors @ vectors.mT).flatten(1)
        return all_dots.index_select(1, self.left * fields + self.right)
