"""Different encoders for different fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from encoders.interface import Encoder, as_encoder


class Mixed(Encoder):
    """Gives each encoder its columns of the input. The output holds the first encoder's vectors, then the next's."""

    order: Tensor

    def __init__(self, parts: Sequence[tuple[nn.Module, list[int]]]) -> None:
        order = [column for _, columns in parts for column in columns]
        outputs = sum(as_encoder(module, len(columns)).outputs for module, columns in parts)
        super().__init__(width=len(order), outputs=outputs)
        self.encoders = nn.ModuleList(module for module, _ in parts)
        self.columns = [columns for _, columns in parts]
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        widths = [len(columns) for columns in self.columns]
        inputs = x.index_select(1, self.order).split(widths, dim=1)
        vectors = [call_encoder(module, part, context) for module, part in zip(self.encoders, inputs, strict=True)]
        return torch.cat(vectors, dim=1)


@dataclass(frozen=True)
class EncoderPart:
    """One of a model's encoders, and the columns of the numeric input that it takes."""

    module: nn.Module
    columns: list[int]

    @property
    def encoder(self) -> Encoder:
        return as_encoder(self.module, len(self.columns))


def encoder_parts(module: nn.Module | None, width: int) -> list[EncoderPart]:
    """The parts of a model's encoder, whether it is mixed, single or absent."""
    if module is None:
        return []
    if isinstance(module, Mixed):
        return [EncoderPart(inner, columns) for inner, columns in zip(module.encoders, module.columns, strict=True)]
    return [EncoderPart(module, list(range(width)))]


def call_encoder(module: nn.Module, x: Tensor, context: Tensor | None) -> Tensor:
    """Call any encoder. A user's plain `nn.Module` takes no context."""
    return module(x, context) if isinstance(module, Encoder) else module(x)
