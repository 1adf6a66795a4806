"""Backbones that form every pair of fields, so that their size grows with the square of the fields."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from encoders.base import Share, linear, small
from encoders.ops.kernels.plain import project
from training.model.backbones.base import HIDDEN, Backbone, FieldShape, Hidden, Mlp, Pairs
from training.model.field_axes import Axes, FieldKeys, widened


class Pnn(Backbone):
    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.pairs = Pairs(shape.fields)
        self.mlp = Mlp(shape.flat + shape.pairs, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(torch.cat([vectors.flatten(1), self.pairs.dots(vectors)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.flat, keys.pairs]]}


class Dlrm(Backbone):
    """Dot products of all pairs, then the numeric vectors. The encoder `dlrm_bottom` makes it the published model."""

    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.numeric = shape.numeric
        self.pairs = Pairs(shape.fields)
        self.mlp = Mlp(shape.pairs + shape.numeric * shape.dim, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(torch.cat([self.pairs.dots(vectors), vectors[:, : self.numeric].flatten(1)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.pairs, keys.flat[: keys.numeric * keys.dim]]]}


Sharing = Literal["pair", "field", "all"]


class Bilinear(nn.Module):
    """(e_i W) * e_j for each pair, with a matrix for each pair, for each left field, or one for all."""

    def __init__(self, shape: FieldShape, matrices: Sharing) -> None:
        super().__init__()
        count, self.by_pair = {"pair": shape.pairs, "field": shape.fields, "all": 1}[matrices], matrices == "pair"
        self.pairs = Pairs(shape.fields)
        self.weight = small(count, shape.dim, shape.dim, std=math.sqrt(2 / (shape.dim**2 + count * shape.dim)))

    def forward(self, vectors: Tensor) -> Tensor:
        if self.by_pair:
            left = project(vectors.index_select(1, self.pairs.left), self.weight)
        else:
            left = project(vectors, self.weight).index_select(1, self.pairs.left)
        return left * vectors.index_select(1, self.pairs.right)


class FiBiNet(Backbone):
    first_order = True

    def __init__(
        self, shape: FieldShape, *, matrices: Sharing = "pair", hidden: Hidden = HIDDEN, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        squeezed, self.matrices = max(1, shape.fields // 3), matrices
        self.excite = nn.Sequential(
            linear(shape.fields, squeezed, bias=False), nn.ReLU(), linear(squeezed, shape.fields, bias=False), nn.ReLU()
        )
        self.plain, self.reweighted = Bilinear(shape, matrices), Bilinear(shape, matrices)
        self.mlp = Mlp(2 * shape.pairs * shape.dim, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        excited = vectors * self.excite(vectors.mean(dim=2))[..., None]
        return self.mlp(torch.cat([self.plain(vectors), self.reweighted(excited)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        products, matrices = widened(keys.pairs, keys.dim), {"pair": [keys.pairs], "field": [keys.fields], "all": []}
        return {
            "excite.0.weight": [[], [keys.fields]],
            "excite.2.weight": [[keys.fields]],
            "plain.weight": [matrices[self.matrices]],
            "reweighted.weight": [matrices[self.matrices]],
            "mlp.layers.0.weight": [[], [products, products]],
        }
