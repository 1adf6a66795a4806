"""Explicit feature crosses beside a plain network: DCN, DCNv2 and xDeepFM."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from encoders.base import Share, linear, relu_network, small, zeros
from encoders.ops.kernels.plain import project
from training.model.backbones.base import HIDDEN, Backbone, FieldShape, Hidden, Layers, Mlp, Width
from training.model.field_axes import Axes, FieldKeys

# Past this many inputs (128 fields of 16), a full cross matrix costs more than the rest of the model many times over.
FULL_RANK_INPUTS = 2048
DEFAULT_RANK = 32
CROSS_LIMIT = 1e12  # each layer raises the degree, so a wild input would soon overflow


class CrossNetwork(Backbone):
    """Layers of x + cross(x0, x), in parallel with hidden layers or, if `stacked`, beneath them."""

    def __init__(
        self, inputs: int, crosses: Iterable[nn.Module], hidden: tuple[int, ...], dropout: float, stacked: bool = False
    ) -> None:
        super().__init__()
        self.stacked = stacked
        self.crosses = nn.ModuleList(crosses)
        self.hidden = relu_network([inputs, *hidden], dropout)
        self.head = linear(hidden[-1] + (0 if stacked else inputs), 1)

    def cross(self, first: Tensor) -> Tensor:
        x = first
        for layer in self.crosses:
            x = (x + layer(first, x)).clamp(-CROSS_LIMIT, CROSS_LIMIT)
        return x

    def forward(self, vectors: Tensor) -> Tensor:
        first = vectors.flatten(1)
        crossed = self.cross(first)
        top = self.hidden(crossed) if self.stacked else torch.cat([crossed, self.hidden(first)], dim=1)
        return self.head(top)[:, 0]

    def field_axes(self, keys: FieldKeys) -> Axes:
        flat = [keys.flat]
        return {
            "crosses.*.matrix.weight": [flat, flat],
            "crosses.*.up.weight": [flat],
            "crosses.*.bias": [flat],
            "crosses.*.weight": [[], flat],
            "hidden.0.weight": [[], flat],
            "head.weight": [[], [] if self.stacked else flat],
        }


class VectorCross(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight, self.bias = linear(inputs, 1, bias=False), zeros(inputs)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, first, self.weight(x))


class MatrixCross(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.matrix = linear(inputs, inputs)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return first * self.matrix(x)


class LowRankCross(nn.Module):
    """A mixture of low-rank experts in place of the matrix. All layers share one gate."""

    def __init__(self, inputs: int, rank: int, gate: nn.Linear) -> None:
        super().__init__()
        experts, self.gate = gate.out_features, gate
        self.down, self.up = linear(inputs, experts * rank, bias=False), linear(experts * rank, inputs)
        self.inner = small(experts, rank, rank, std=rank**-0.5)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        narrow = self.down(x).tanh().unflatten(1, self.inner.shape[:2])
        mixed = project(narrow, self.inner).tanh() * self.gate(x).softmax(dim=1)[..., None]
        return first * self.up(mixed.flatten(1))


class Dcn(CrossNetwork):
    def __init__(self, shape: FieldShape, *, layers: Layers = 3, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__(shape.flat, (VectorCross(shape.flat) for _ in range(layers)), hidden, dropout)


class DcnV2(CrossNetwork):
    def __init__(
        self,
        shape: FieldShape,
        *,
        layers: Layers = 3,
        rank: Width | Literal["full", "auto"] = "auto",
        experts: Layers = 4,
        stacked: bool = False,
        hidden: Hidden = HIDDEN,
        dropout: Share = 0.0,
    ) -> None:
        if rank == "auto":
            rank = "full" if shape.flat <= FULL_RANK_INPUTS else DEFAULT_RANK
        crosses: list[nn.Module]
        if rank == "full":
            crosses = [MatrixCross(shape.flat) for _ in range(layers)]
        else:
            gate = linear(shape.flat, experts, bias=False)
            crosses = [LowRankCross(shape.flat, rank, gate) for _ in range(layers)]
        super().__init__(shape.flat, crosses, hidden, dropout, stacked)


class CompressedInteraction(nn.Module):
    """Row h is the sum over i and j of W[h, i, j] * first[i] * x[j], plus a bias."""

    def __init__(self, fields: int, rows_in: int, rows: int) -> None:
        super().__init__()
        self.weight = small(rows, fields, rows_in, std=math.sqrt(2 / (fields * rows_in + rows)))
        self.bias = zeros(rows, 1)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        # Summing over i first avoids a tensor of all pairs of fields.
        partial = (first.mT @ self.weight.transpose(0, 1).flatten(1)).unflatten(2, (self.weight.shape[0], -1))
        return (partial * x.mT[:, :, None]).sum(dim=-1).mT + self.bias


class XDeepFm(Backbone):
    first_order = True

    def __init__(
        self, shape: FieldShape, *, rows: Hidden = (16, 16, 16), hidden: Hidden = HIDDEN, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = pairwise([shape.fields, *rows])
        self.layers = nn.ModuleList(CompressedInteraction(shape.fields, *size) for size in sizes)
        self.head = linear(sum(rows), 1)
        self.mlp = Mlp(shape.flat, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        x, pooled = vectors, []
        for layer in self.layers:
            x = layer(vectors, x)
            pooled.append(x.sum(dim=2))
        return self.head(torch.cat(pooled, dim=1))[:, 0] + self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        fields = [keys.fields]
        return {
            "layers.0.weight": [[], fields, fields],
            "layers.*.weight": [[], fields],
            "mlp.layers.0.weight": [[], [keys.flat]],
        }
