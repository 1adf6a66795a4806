"""A search among edges and a weighted sum of a few table rows: the operation behind most encoders.

Neither builds a (batch, fields, bins) tensor. The plain forms here run on any device and export to ONNX.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# How many bin widths a line is followed past the train range, so that a wild value still gives a finite score.
EXTRAPOLATION_LIMIT = 1e4


def _runs_fused(tensor: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.compiler.is_exporting() or torch.jit.is_tracing()
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) and not is_traced


def per_field(table: Tensor, index: Tensor) -> Tensor:
    """`table[f, index[b, f]]` for a table of (fields, rows, ...) and an index of (batch, fields)."""
    fields, rows = table.shape[:2]
    flat = index + torch.arange(fields, device=table.device) * rows
    return table.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, index.shape)


def search(x: Tensor, edges: Tensor) -> Tensor:
    """How many of each field's sorted edges lie below x: (batch, fields), (fields, edges) -> (batch, fields)."""
    if _runs_fused(x):
        from encoders.kernels import cpu

        return cpu.search(x, edges)
    if x.is_cuda and edges.shape[1]:
        return torch.searchsorted(edges.contiguous(), x.T.contiguous()).T
    return plain_search(x, edges)


def plain_search(x: Tensor, edges: Tensor) -> Tensor:
    below, size = torch.zeros_like(x, dtype=torch.int64), edges.shape[1]
    while size:
        step = max(size // 2, 1)
        below = below + step * (per_field(edges, below + (step - 1)) < x)
        size -= step
    return below


def weighted_rows(table: Tensor, first: Tensor, weights: Tensor) -> Tensor:
    """The sum over s of `weights[b, f, s] * table[f, first[b, f] + s]`, as (batch, fields, dim)."""
    if _runs_fused(table) and weights.dtype == table.dtype:
        from encoders.kernels import cpu

        return cpu.WeightedRows.apply(table, first, weights)
    return plain_weighted_rows(table, first, weights)


def plain_weighted_rows(table: Tensor, first: Tensor, weights: Tensor) -> Tensor:
    out = per_field(table, first) * weights[..., :1]
    for step in range(1, weights.shape[2]):
        out = out + per_field(table, first + step) * weights[..., step : step + 1]
    return out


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
        self.register_buffer("last", torch.tensor([len(own) - 2 for own in edges]))

    @property
    def real(self) -> Tensor:
        """Which bins are no padding, (fields, most)."""
        return torch.arange(self.most, device=self.last.device) <= self.last[:, None]

    def index(self, x: Tensor, edges: Tensor | None = None) -> Tensor:
        """The bin of each value; the lower one on an edge, and an end bin outside the range."""
        edges = self.edges if edges is None else edges
        return torch.minimum(search(x, edges[:, 1:-1]), self.last)

    def fraction(self, x: Tensor) -> Tensor:
        """How far x lies from the first edge to the last, from 0 to 1."""
        return ((x - self.edges[:, 0]) / (self.edges[:, -1] - self.edges[:, 0])).clamp(0, 1)

    def interpolate(self, x: Tensor, table: Tensor, edges: Tensor | None = None, extrapolate: bool = False) -> Tensor:
        """Straight lines between the vectors `table` (fields, most + 1, dim) at the edges."""
        edges = self.edges if edges is None else edges
        index = self.index(x, edges)
        widths = (edges[:, 1:] - edges[:, :-1]).clamp(min=1e-30)
        start, width = per_field(edges, index), per_field(widths, index)
        if extrapolate:
            progress = ((x - start) / width).clamp(-EXTRAPOLATION_LIMIT, EXTRAPOLATION_LIMIT)
        else:
            # Clipping before the division keeps the gradient to a narrow bin's edges finite.
            progress = torch.minimum((x - start).clamp(min=0), width) / width
        return weighted_rows(table, index, torch.stack([1 - progress, progress], dim=-1))
