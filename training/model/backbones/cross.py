"""Explicit feature crosses beside a plain network: DCN, DCNv2 and xDeepFM."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from encoders.ops.kernels.plain import project
from encoders.options import Share
from encoders.parameters import linear_layer, normal_parameter, relu_network, zero_parameter
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import HIDDEN, Count, Hidden, Mlp, Width
from training.model.field_axes import Axes, FieldKeys

# Past this many inputs (128 fields of 16), a full cross matrix costs many times more than the rest of the model.
FULL_RANK_INPUTS = 2048
DEFAULT_RANK = 32
CROSS_LIMIT = 1e12  # each layer raises the polynomial's degree, so an extreme input would soon overflow


class CrossNetwork(Backbone):
    """Layers of x = x + cross(x0, x), where x0 is the flattened input.

    Hidden layers run beside them on x0 or, if `stacked`, on their result.
    """

    def __init__(
        self,
        shape: FieldShape,
        crosses: Sequence[nn.Module],
        hidden: tuple[int, ...],
        dropout: float,
        stacked: bool = False,
    ) -> None:
        super().__init__()
        self.stacked = stacked
        self.crosses = nn.ModuleList(crosses)
        self.hidden = relu_network([shape.flat, *hidden], dropout)
        top_width = hidden[-1] if stacked else shape.flat + hidden[-1]
        self.head = linear_layer(top_width, shape.outputs)

    def forward(self, vectors: Tensor) -> Tensor:
        x0 = vectors.flatten(1)
        x = x0
        for cross in self.crosses:
            x = (x + cross(x0, x)).clamp(-CROSS_LIMIT, CROSS_LIMIT)
        if self.stacked:
            return self.head(self.hidden(x))
        return self.head(torch.cat([x, self.hidden(x0)], dim=1))

    def field_axes(self, keys: FieldKeys) -> Axes:
        flat = [keys.flat]
        return {
            "crosses.*.matrix.weight": [flat, flat],
            "crosses.*.up.weight": [flat],
            "crosses.*.bias": [flat],
            "crosses.*.weight": [[], flat],
            "hidden.0.weight": [[], flat],
            "head.weight": [] if self.stacked else [[], flat],
        }


class VectorCross(nn.Module):
    """DCN's cross: x0 * (w . x) + b."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = linear_layer(inputs, 1, bias=False)
        self.bias = zero_parameter(inputs)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x0, self.weight(x))


class MatrixCross(nn.Module):
    """DCNv2's cross: x0 * (W x + b)."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.matrix = linear_layer(inputs, inputs)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return x0 * self.matrix(x)


class LowRankCross(nn.Module):
    """DCNv2's cross with a mixture of low-rank experts in place of the matrix. All layers share one `gate`."""

    def __init__(self, inputs: int, rank: int, gate: nn.Linear) -> None:
        super().__init__()
        experts = gate.out_features
        self.gate = gate
        self.down = linear_layer(inputs, experts * rank, bias=False)
        self.up = linear_layer(experts * rank, inputs)
        self.inner = normal_parameter(experts, rank, rank, std=rank**-0.5)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        by_expert = self.down(x).tanh().unflatten(1, self.inner.shape[:2])
        by_expert = project(by_expert, self.inner).tanh()
        mixed = by_expert * self.gate(x).softmax(dim=1)[..., None]
        return x0 * self.up(mixed.flatten(1))


class Dcn(CrossNetwork):
    def __init__(self, shape: FieldShape, *, layers: Count = 3, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        crosses = [VectorCross(shape.flat) for _ in range(layers)]
        super().__init__(shape, crosses, hidden, dropout)


class DcnV2(CrossNetwork):
    def __init__(
        self,
        shape: FieldShape,
        *,
        layers: Count = 3,
        rank: Width | Literal["full", "auto"] = "auto",
        experts: Count = 4,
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
            gate = linear_layer(shape.flat, experts, bias=False)
            crosses = [LowRankCross(shape.flat, rank, gate) for _ in range(layers)]
        super().__init__(shape, crosses, hidden, dropout, stacked)


class CompressedInteraction(nn.Module):
    """xDeepFM's layer: result[h] = bias[h] + the sum over i and j of W[h, i, j] * x0[i] * x[j]."""

    def __init__(self, fields: int, rows_in: int, rows_out: int) -> None:
        super().__init__()
        std = math.sqrt(2 / (fields * rows_in + rows_out))
        self.weight = normal_parameter(rows_out, fields, rows_in, std=std)
        self.bias = zero_parameter(rows_out, 1)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        # Summing over i first avoids a tensor of all pairs of fields.
        rows_out = self.weight.shape[0]
        summed_over_i = x0.mT @ self.weight.transpose(0, 1).flatten(1)
        summed_over_i = summed_over_i.unflatten(2, (rows_out, -1))  # (batch, dim, h, j)
        return (summed_over_i * x.mT[:, :, None]).sum(dim=-1).mT + self.bias


class XDeepFm(Backbone):
    first_order = True

    def __init__(
        self, shape: FieldShape, *, rows: Hidden = (16, 16, 16), hidden: Hidden = HIDDEN, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for rows_in, rows_out in pairwise([shape.fields, *rows]):
            self.layers.append(CompressedInteraction(shape.fields, rows_in, rows_out))
        self.head = linear_layer(sum(rows), shape.outputs)
        self.mlp = Mlp(shape.flat, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        x = vectors
        pooled = []
        for layer in self.layers:
            x = layer(vectors, x)
            pooled.append(x.sum(dim=2))
        return self.head(torch.cat(pooled, dim=1)) + self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        fields = [keys.fields]
        return {
            "layers.0.weight": [[], fields, fields],
            "layers.*.weight": [[], fields],
            "mlp.layers.0.weight": [[], [keys.flat]],
        }
