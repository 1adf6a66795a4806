"""A search among edges and a weighted sum of a few table rows: the operation behind most encoders.

Neither builds a (batch, fields, bins) tensor.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from encoders.ops.kernels import can_fuse, operators, plain


def weighted_rows(table: Tensor, first: Tensor, weights: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A weighted mean of consecutive rows of `table`, (fields, rows, dim), for each value: (batch, fields, dim).

    `first`, (batch, fields), is the first of those rows. `weights`, (further rows, batch, fields), belong to the rows
    after it. The first row's weight is 1 less their sum.
    """
    if can_fuse(table, weights):
        return operators.weighted_rows(table, first.int(), weights, dtype or table.dtype)
    return plain.weighted_rows(table, first, weights).to(dtype or table.dtype)


class Bins(nn.Module):
    """The bins of all fields. Fields differ in their number of bins, so the edges are padded to one shape."""

    edges: Tensor  # (fields, max_bins + 1), padded with each field's maximum
    last: Tensor  # (fields,): the index of each field's last real bin

    def __init__(self, edges: Sequence[NDArray[np.float32]], min_bins: int = 1) -> None:
        """`edges` holds two or more increasing values for each field."""
        super().__init__()
        bin_counts = [len(field_edges) - 1 for field_edges in edges]
        self.max_bins = max(min_bins, *bin_counts)
        self.raw_edges: dict[str, NDArray[np.float64]] = {}  # by field, where the edges are known in raw units
        padded = [np.pad(field_edges, (0, self.max_bins + 1 - len(field_edges)), "edge") for field_edges in edges]
        self.register_buffer("edges", torch.from_numpy(np.stack(padded)))
        self.register_buffer("last", torch.tensor(bin_counts, dtype=torch.int32) - 1)

    @property
    def is_real(self) -> Tensor:
        """Which bins are no padding, (fields, max_bins)."""
        return torch.arange(self.max_bins, device=self.last.device) <= self.last[:, None]

    def locate(self, x: Tensor, edges: Tensor | None = None, extrapolate: bool = False) -> tuple[Tensor, Tensor]:
        """Each value's bin, and its progress through it as (1, batch, fields): the arguments of `weighted_rows`.

        A value on an edge is in the lower bin, and one outside the range is in an end bin.
        """
        edges = self.edges if edges is None else edges
        implementation = operators if can_fuse(x, edges) else plain
        index, progress = implementation.locate(x, edges, self.last, extrapolate)
        return index, progress[None]

    def interpolate(self, x: Tensor, heights: Tensor) -> Tensor:
        """The broken line through `heights` at the edges, rounded alike on every device and in ONNX Runtime."""
        needs_gradient = x.requires_grad or heights.requires_grad
        implementation = operators if can_fuse(x, self.edges, heights) and not needs_gradient else plain
        return implementation.interpolate(x, self.edges, self.last, heights)

    def fraction(self, x: Tensor) -> Tensor:
        """How far x lies from the first edge to the last, from 0 to 1."""
        return ((x - self.edges[:, 0]) / (self.edges[:, -1] - self.edges[:, 0])).clamp(0, 1)
