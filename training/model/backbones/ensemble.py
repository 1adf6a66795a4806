"""The default backbone."""

import math
from itertools import pairwise

from torch import Tensor, nn

from encoders.base import Share, small, zeros
from training.model.backbones.base import Backbone, FieldShape, Hidden, Layers
from training.model.field_axes import Axes, FieldKeys


class Ensemble(Backbone):
    """Small networks over the same field vectors, each with its own loss; their mean is served.

    This is the packed form of TabM (Gorishniy et al. 2025): all members run in one matrix product a layer.
    """

    def __init__(
        self, shape: FieldShape, *, members: Layers = 4, hidden: Hidden = (128, 64), dropout: Share = 0.1
    ) -> None:
        super().__init__()
        self.members, self.dropout = members, nn.Dropout(dropout)
        self.first = nn.Linear(shape.flat, members * hidden[0])
        nn.init.normal_(self.first.weight, std=math.sqrt(2 / (shape.flat + hidden[0])))
        nn.init.zeros_(self.first.bias)
        sizes = list(pairwise([*hidden, 1]))
        self.weights = nn.ParameterList(small(members, *size, std=math.sqrt(2 / sum(size))) for size in sizes)
        self.biases = nn.ParameterList(zeros(members, 1, outputs) for _, outputs in sizes)

    def forward(self, vectors: Tensor) -> Tensor:
        x = self.first(vectors.flatten(1)).unflatten(1, (self.members, self.first.out_features // self.members))
        x = x.transpose(0, 1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = self.dropout(x.relu()) @ weight + bias
        return x[..., 0].T

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"first.weight": [[], [keys.flat]]}
