"""The default backbone."""

import math
from itertools import pairwise

from torch import Tensor, nn

from encoders.options import Share
from encoders.parameters import normal_parameter, zero_parameter
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import Count, Hidden
from training.model.field_axes import Axes, FieldKeys


class Ensemble(Backbone):
    """Small networks over the same field vectors. Each member has its own loss, and their mean logit is served.

    This is the packed form of TabM (Gorishniy et al. 2025): each layer is one matrix product for all members.
    """

    def __init__(
        self, shape: FieldShape, *, members: Count = 4, hidden: Hidden = (128, 64), dropout: Share = 0.1
    ) -> None:
        super().__init__()
        self.members = members
        self.first_width = hidden[0]
        self.dropout = nn.Dropout(dropout)

        # All members read the same input, so their first layers are one wide layer.
        self.first = nn.Linear(shape.flat, members * self.first_width)
        nn.init.normal_(self.first.weight, std=_xavier_std(shape.flat, self.first_width))
        nn.init.zeros_(self.first.bias)

        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for inputs, outputs in pairwise([*hidden, shape.outputs]):
            self.weights.append(normal_parameter(members, inputs, outputs, std=_xavier_std(inputs, outputs)))
            self.biases.append(zero_parameter(members, 1, outputs))

    def forward(self, vectors: Tensor) -> Tensor:
        x = self.first(vectors.flatten(1)).unflatten(1, (self.members, self.first_width))
        x = x.transpose(0, 1)  # (members, batch, width)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = self.dropout(x.relu()) @ weight + bias
        return x.transpose(0, 1)

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"first.weight": [[], [keys.flat]]}


def _xavier_std(inputs: int, outputs: int) -> float:
    return math.sqrt(2 / (inputs + outputs))
