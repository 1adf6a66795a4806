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

    def __init__(self, parts: Sequence[tuple[nn.Module, list[int]]]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoder for encoder, _ in parts)
        self.places = [places for _, places in parts]
        self.outputs = sum(getattr(encoder, "outputs", len(places)) for encoder, places in parts)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        pairs = zip(self.encoders, self.places, strict=True)
        return torch.cat([encode(encoder, x[:, places], context) for encoder, places in pairs], dim=1)
