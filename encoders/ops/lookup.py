"""A search among edges and a weighted sum of a few table rows: the operation behind most encoders.

Neither builds a (batch, fields, bins) tensor.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from encoders.ops.kernels import can_fuse, ops, plain


def weighted_rows(table: Tensor, first: Tensor, weights: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A mean of consecutive rows of `table` (fields, rows, dim), from `first` (batch, fields) on.

    `weights` (further, batch, fields) are those of the rows after the first, which gets the rest of 1.
    """
    if can_fuse(table, weights):
        return ops.weighted_rows(table, first.int(), weights, dtype or table.dtype)
    return plain.weighted_rows(table, first, weights).to(dtype or table.dtype)


class Bins(nn.Module):
    """Each field's own number of bins, padded to one shape."""

    edges: Tensor  # (fields, most + 1); the maximum repeats
    raw_edges: dict[str, NDArray[np.float64]]  # where they are known; the audit probes them
    last: Tensor  # (fields,): the index of each field's last real bin

    def __init__(self, edges: Sequence[NDArray[np.float32]], most: int = 1) -> None:
        """`edges` holds two or more increasing values for each field."""
        super().__init__()
        self.most = max(most, *(len(own) - 1 for own in edges))
        padded = np.stack([np.pad(own, (0, self.most + 1 - len(own)), "edge") for own in edges])
        self.register_buffer("edges", torch.from_numpy(padded))
        self.register_buffer("last", torch.tensor([len(own) - 2 for own in edges], dtype=torch.int32))

    @property
    def real(self) -> Tensor:
        """Which bins are no padding, (fields, most)."""
        return torch.arange(self.most, device=self.last.device) <= self.last[:, None]

    def locate(self, x: Tensor, edges: Tensor | None = None, extrapolate: bool = False) -> tuple[Tensor, Tensor]:
        """Each value's bin, and its progress through it as (1, batch, fields): the arguments of `weighted_rows`.

        A value on an edge is in the lower bin, and one outside the range is in an end bin.
        """
        edges = self.edges if edges is None else edges
        index, progress = (ops if can_fuse(x, edges) else plain).locate(x, edges, self.last, extrapolate)
        return index, progress[None]

    def interpolate(self, x: Tensor, heights: Tensor) -> Tensor:
        """The broken line through `heights` at the edges, rounded alike on every device and in ONNX Runtime."""
        needs_gradient = x.requires_grad or heights.requires_grad
        form = ops if can_fuse(x, self.edges, heights) and not needs_gradient else plain
        return form.interpolate(x, self.edges, self.last, heights)

    def fraction(self, x: Tensor) -> Tensor:
        """How far x lies from the first edge to the last, from 0 to 1."""
        return ((x - self.edges[:, 0]) / (self.edges[:, -1] - self.edges[:, 0])).clamp(0, 1)
