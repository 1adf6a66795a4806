"""Different encoders for different fields."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from encoders.base import NumericEncoder


def encode(encoder: nn.Module, x: Tensor, context: Tensor | None) -> Tensor:
    """Call any encoder. One that is a plain module takes no context."""
    return encoder(x, context) if isinstance(encoder, NumericEncoder | Mixed) else encoder(x)


class Mixed(nn.Module):
    """Each encoder with the places of its fields. Their vectors come out one encoder after another."""

    order: Tensor

    def __init__(self, parts: Sequence[tuple[nn.Module, list[int]]]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoder for encoder, _ in parts)
        self.places = [places for _, places in parts]
        self.register_buffer("order", torch.tensor([place for _, places in parts for place in places]), False)
        self.outputs = sum(getattr(encoder, "outputs", len(places)) for encoder, places in parts)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        inputs = x.index_select(1, self.order).split([len(own) for own in self.places], dim=1)
        return torch.cat([encode(*pair, context) for pair in zip(self.encoders, inputs, strict=True)], dim=1)


def parts_of(encoder: nn.Module | None, width: int) -> list[tuple[nn.Module, list[int]]]:
    """Each encoder with the places of its fields, whether or not they are mixed."""
    if isinstance(encoder, Mixed):
        return list(zip(encoder.encoders, encoder.places, strict=True))
    return [] if encoder is None else [(encoder, list(range(width)))]
