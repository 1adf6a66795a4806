"""Backbones that multiply their input by a learnt gate or mask: FinalMLP and MaskNet."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from encoders.ops.kernels.plain import project
from encoders.options import Positive, Share
from encoders.parameters import linear_layer, normal_parameter, relu_network, zero_parameter
from fieldwise.errors import InputError
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import HIDDEN, Count, Hidden, Mlp, Width
from training.model.field_axes import Axes, FieldKeys

GATE_WIDTH = 64
# Without this cap, the first mask is two square matrices of the flattened input: too much at hundreds of fields.
MAX_DEFAULT_MASK_WIDTH = 1024


class Stream(nn.Module):
    """One of FinalMLP's two networks. Its gate scales each input by a learnt factor between 0 and 2."""

    def __init__(self, shape: FieldShape, hidden: tuple[int, ...], dropout: float, gated: bool) -> None:
        super().__init__()
        self.gate_input: nn.Parameter | None = None
        self.gate: nn.Sequential | None = None
        if gated:
            self.gate_input = zero_parameter(1, shape.dim)
            self.gate = relu_network([shape.dim, GATE_WIDTH]).append(linear_layer(GATE_WIDTH, shape.flat))
        self.hidden = relu_network([shape.flat, *hidden], dropout)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            x = x * (2 * self.gate(self.gate_input).sigmoid())
        return self.hidden(x)


class Fusion(nn.Module):
    """Joins two streams with a linear term for each, and a bilinear term for each pair of matching chunks."""

    def __init__(self, first: int, second: int, chunks: int, outputs: int) -> None:
        super().__init__()
        if first % chunks or second % chunks:
            raise InputError(f"`finalmlp` cannot cut streams of {first} and {second} into {chunks} equal `chunks`.")
        self.first = linear_layer(first, outputs)
        self.second = linear_layer(second, outputs)
        std = math.sqrt(2 * chunks / (first * second + chunks))
        self.weight = normal_parameter(chunks, first // chunks, second // chunks * outputs, std=std)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        first_by_chunk = first.unflatten(1, self.weight.shape[:2])
        projected = project(first_by_chunk, self.weight).flatten(1)
        projected = projected.unflatten(1, (self.second.in_features, self.second.out_features))
        bilinear = projected * second[..., None]
        return self.first(first) + self.second(second) + bilinear.sum(dim=1)


class FinalMlp(Backbone):
    def __init__(
        self,
        shape: FieldShape,
        *,
        hidden: Hidden = HIDDEN,
        second_hidden: Hidden = HIDDEN,
        chunks: Width = 1,
        gates: bool = True,
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleList(Stream(shape, sizes, dropout, gates) for sizes in (hidden, second_hidden))
        self.fusion = Fusion(hidden[-1], second_hidden[-1], chunks, shape.outputs)

    def forward(self, vectors: Tensor) -> Tensor:
        first, second = (stream(vectors.flatten(1)) for stream in self.streams)
        return self.fusion(first, second)

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {
            "streams.*.gate.2.*": [[keys.flat]],
            "streams.*.hidden.0.weight": [[], [keys.flat]],
        }


class MaskBlock(nn.Module):
    """Multiplies x by a mask that is computed from the flattened input x0, and then applies one normalised layer."""

    def __init__(self, flat: int, inputs: int, outputs: int, ratio: float | None, dropout: float) -> None:
        super().__init__()
        mask_width = min(inputs, MAX_DEFAULT_MASK_WIDTH) if ratio is None else max(1, int(inputs * ratio))
        self.mask = relu_network([flat, mask_width]).append(linear_layer(mask_width, inputs))
        self.weight = linear_layer(inputs, outputs, bias=False)
        self.norm = nn.LayerNorm(outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        masked = self.mask(x0) * x
        return self.dropout(self.norm(self.weight(masked)).relu())


class MaskNet(Backbone):
    """A chain of blocks or, with `parallel`, that many blocks side by side followed by a plain network."""

    def __init__(
        self,
        shape: FieldShape,
        *,
        hidden: Hidden = HIDDEN,
        parallel: Count | None = None,
        block: Width = 64,
        ratio: Positive | None = None,
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.parallel = parallel
        self.gain = nn.Parameter(torch.ones(shape.fields, shape.dim))
        self.offset = zero_parameter(shape.fields, shape.dim)
        self.blocks = nn.ModuleList()
        if parallel:
            for _ in range(parallel):
                self.blocks.append(MaskBlock(shape.flat, shape.flat, block, ratio, dropout))
            self.head = Mlp(block * parallel, hidden, shape.outputs, dropout)
        else:
            for inputs, outputs in pairwise([shape.flat, *hidden]):
                self.blocks.append(MaskBlock(shape.flat, inputs, outputs, ratio, dropout))
            self.head = Mlp(hidden[-1], (), shape.outputs, dropout=0)

    def forward(self, vectors: Tensor) -> Tensor:
        x0 = vectors.flatten(1)
        normalised = nn.functional.layer_norm(vectors, vectors.shape[2:])
        x = torch.addcmul(self.offset, normalised, self.gain).flatten(1)
        if self.parallel:
            return self.head(torch.cat([block(x0, x) for block in self.blocks], dim=1))
        for block in self.blocks:
            x = block(x0, x)
        return self.head(x)

    def field_axes(self, keys: FieldKeys) -> Axes:
        blocks_over_input = "blocks.*" if self.parallel else "blocks.0"
        return {
            "gain": [[keys.fields]],
            "offset": [[keys.fields]],
            "blocks.*.mask.0.weight": [[], [keys.flat]],
            f"{blocks_over_input}.weight.weight": [[], [keys.flat]],
            f"{blocks_over_input}.mask.2.*": [[keys.flat]],
        }
