"""Backbones that form every pair of fields, so that their size grows with the square of the fields."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from encoders.ops.kernels.plain import project
from encoders.options import Share
from encoders.parameters import linear_layer, normal_parameter
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import HIDDEN, Hidden, Mlp, Pairs
from training.model.field_axes import Axes, FieldKeys, widened

Sharing = Literal["pair", "field", "all"]  # what has a matrix of its own in FiBiNET's bilinear layers
SQUEEZE_RATIO = 3  # FiBiNET's fields for each hidden unit of its excitation


class Pnn(Backbone):
    """A plain network over the vectors and the dot products of all pairs."""

    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.pairs = Pairs(shape.fields)
        self.mlp = Mlp(shape.flat + shape.pairs, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(torch.cat([vectors.flatten(1), self.pairs.dots(vectors)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.flat, keys.pairs]]}


class Dlrm(Backbone):
    """A plain network over the dot products of all pairs and the numeric fields' vectors.

    With the encoder `dlrm_bottom`, it is the published model.
    """

    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.numeric = shape.numeric
        self.pairs = Pairs(shape.fields)
        self.mlp = Mlp(shape.pairs + shape.numeric * shape.dim, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        dots = self.pairs.dots(vectors)
        numeric = vectors[:, : self.numeric].flatten(1)
        return self.mlp(torch.cat([dots, numeric], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.pairs, widened(keys.numeric_fields, keys.dim)]]}


class Bilinear(nn.Module):
    """Computes (e_i W) * e_j for each pair. There is a matrix W for each pair, for each left field, or one for all."""

    def __init__(self, shape: FieldShape, matrices: Sharing) -> None:
        super().__init__()
        count = {"pair": shape.pairs, "field": shape.fields, "all": 1}[matrices]
        self.by_pair = matrices == "pair"
        self.pairs = Pairs(shape.fields)
        std = math.sqrt(2 / (shape.dim**2 + count * shape.dim))
        self.weight = normal_parameter(count, shape.dim, shape.dim, std=std)

    def forward(self, vectors: Tensor) -> Tensor:
        if self.by_pair:
            left = project(vectors.index_select(1, self.pairs.left), self.weight)
        else:
            left = project(vectors, self.weight).index_select(1, self.pairs.left)
        return left * vectors.index_select(1, self.pairs.right)


class FiBiNet(Backbone):
    """A plain network over bilinear products of the vectors, both as they are and reweighted by field."""

    first_order = True

    def __init__(
        self, shape: FieldShape, *, matrices: Sharing = "pair", hidden: Hidden = HIDDEN, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        self.matrices = matrices
        squeezed = max(1, shape.fields // SQUEEZE_RATIO)
        self.excite = nn.Sequential(
            linear_layer(shape.fields, squeezed, bias=False),
            nn.ReLU(),
            linear_layer(squeezed, shape.fields, bias=False),
            nn.ReLU(),
        )
        self.plain = Bilinear(shape, matrices)
        self.reweighted = Bilinear(shape, matrices)
        self.mlp = Mlp(2 * shape.pairs * shape.dim, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        excited = vectors * self.excite(vectors.mean(dim=2))[..., None]
        return self.mlp(torch.cat([self.plain(vectors), self.reweighted(excited)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        matrix_axis = {"pair": [keys.pairs], "field": [keys.fields], "all": []}[self.matrices]
        products = widened(keys.pairs, keys.dim)
        return {
            "excite.0.weight": [[], [keys.fields]],
            "excite.2.weight": [[keys.fields]],
            "plain.weight": [matrix_axis],
            "reweighted.weight": [matrix_axis],
            "mlp.layers.0.weight": [[], [products, products]],
        }
