"""Backbones that multiply their input by a learnt gate or mask: FinalMLP and MaskNet."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from encoders.base import Positive, Share, linear, relu_network, small, zeros
from encoders.ops.kernels.plain import project
from fieldwise.errors import InputError
from training.model.backbones.base import HIDDEN, Backbone, FieldShape, Hidden, Layers, Mlp, Width
from training.model.field_axes import Axes, FieldKeys


class Stream(nn.Module):
    def __init__(self, shape: FieldShape, hidden: tuple[int, ...], dropout: float, gated: bool) -> None:
        super().__init__()
        self.gate_input = zeros(1, shape.dim) if gated else None
        self.gate = relu_network([shape.dim, 64]).append(linear(64, shape.flat)) if gated else None
        self.hidden = relu_network([shape.flat, *hidden], dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.hidden(x if self.gate is None else x * (2 * self.gate(self.gate_input).sigmoid()))


class Fusion(nn.Module):
    """A linear term for each stream, and a bilinear one for each pair of chunks."""

    def __init__(self, first: int, second: int, chunks: int) -> None:
        super().__init__()
        if first % chunks or second % chunks:
            raise InputError(f"`finalmlp` cannot cut streams of {first} and {second} into {chunks} equal `chunks`.")
        self.first, self.second = linear(first, 1), linear(second, 1)
        self.weight = small(
            chunks, first // chunks, second // chunks, std=math.sqrt(2 * chunks / (first * second + chunks))
        )

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        bilinear = project(first.unflatten(1, self.weight.shape[:2]), self.weight).flatten(1) * second
        return (self.first(first) + self.second(second))[:, 0] + bilinear.sum(dim=1)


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
        self.fusion = Fusion(hidden[-1], second_hidden[-1], chunks)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.fusion(*(stream(vectors.flatten(1)) for stream in self.streams))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"streams.*.gate.2.*": [[keys.flat]], "streams.*.hidden.0.weight": [[], [keys.flat]]}


class MaskBlock(nn.Module):
    def __init__(self, flat: int, inputs: int, outputs: int, ratio: float | None, dropout: float) -> None:
        super().__init__()
        # At ratio 1 the first mask is two square matrices of the flattened input, too much at hundreds of fields.
        width = min(inputs, 1024) if ratio is None else max(1, int(inputs * ratio))
        self.mask = relu_network([flat, width]).append(linear(width, inputs))
        self.weight, self.norm, self.dropout = (
            linear(inputs, outputs, bias=False),
            nn.LayerNorm(outputs),
            nn.Dropout(dropout),
        )

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return self.dropout(self.norm(self.weight(self.mask(first) * x)).relu())


class MaskNet(Backbone):
    """A chain of blocks or, with `parallel`, that many blocks side by side beneath a plain network."""

    def __init__(
        self,
        shape: FieldShape,
        *,
        hidden: Hidden = HIDDEN,
        parallel: Layers | None = None,
        block: Width = 64,
        ratio: Positive | None = None,
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.parallel = parallel
        self.gain, self.offset = nn.Parameter(torch.ones(shape.fields, shape.dim)), zeros(shape.fields, shape.dim)
        sizes = [(shape.flat, block)] * parallel if parallel else pairwise([shape.flat, *hidden])
        self.blocks = nn.ModuleList(MaskBlock(shape.flat, *size, ratio, dropout) for size in sizes)
        self.head = Mlp(block * parallel, hidden, dropout) if parallel else Mlp(hidden[-1], (), 0)

    def forward(self, vectors: Tensor) -> Tensor:
        first = vectors.flatten(1)
        x = torch.addcmul(self.offset, nn.functional.layer_norm(vectors, vectors.shape[2:]), self.gain).flatten(1)
        if self.parallel:
            return self.head(torch.cat([block(first, x) for block in self.blocks], dim=1))
        for block in self.blocks:
            x = block(first, x)
        return self.head(x)

    def field_axes(self, keys: FieldKeys) -> Axes:
        over_input = "blocks.*" if self.parallel else "blocks.0"
        return {
            "gain": [[keys.fields]],
            "offset": [[keys.fields]],
            "blocks.*.mask.0.weight": [[], [keys.flat]],
            f"{over_input}.weight.weight": [[], [keys.flat]],
            f"{over_input}.mask.2.*": [[keys.flat]],
        }
