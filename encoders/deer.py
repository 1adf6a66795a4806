"""DEER (Cheng 2022), following NumEmbBench: interpolation between edges that are themselves learnt."""

import numpy as np
import torch
from torch import Tensor

from encoders.binning import Edges, as_bins, raw_edges, unwarp_edges, warp_values
from encoders.interface import Encoding, Floats
from encoders.options import Positive, Share, Size
from encoders.parameters import normal_parameter, zero_parameter
from encoders.piecewise import Interpolating, running_sum
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics


class Deer(Interpolating):
    """The bins' widths are a softmax of learnt logits.

    In the published form, one softmax shares out the whole range. An outlier's bin is then vast, and a slight change
    to it moves all other edges off the data. So by default there is one softmax below the median and one above it,
    and a field with tied values keeps its fewer edges.
    """

    anchor: Tensor  # (fields, 1): the edge that never moves
    below: Tensor  # (fields, bins): which bins lie below the anchor
    log_widths: Tensor  # (fields, bins): the logits at the start

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bins: Size = 16,
        edges: Edges | None = None,
        temperature: Positive = 1.0,
        floor: Share = 0.0,
        published: bool = False,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling)
        default_edges: Edges = "published" if published else "quantile"
        raw = raw_edges(stats, bins, edges or default_edges)
        if published:
            raw = [_stretch(field_edges, bins) for field_edges in raw]
        self.bins = as_bins(warp_values(stats, self.scaling, raw), bins)
        self.temperature = temperature
        self.floor = floor

        first_edges = self.bins.edges.double()
        if published:
            anchor_index = torch.zeros(stats.width, 1, dtype=torch.int64)
        else:
            centers = self.scaling.warp(torch.zeros(1, stats.width)).T
            anchor_index = (first_edges - centers).abs().argmin(dim=1, keepdim=True)
        self.register_buffer("anchor", first_edges.gather(1, anchor_index))
        self.register_buffer("below", torch.arange(self.bins.max_bins) < anchor_index)
        # The learnt logits are added to these float64 logarithms, since float32 alone would misplace narrow bins.
        self.register_buffer("log_widths", first_edges.diff(dim=1).clamp(min=1e-300).log())
        self.logits = zero_parameter(stats.width, self.bins.max_bins)
        self.vectors = normal_parameter(stats.width, self.bins.max_bins + 1, dim)

    def table(self) -> Tensor:
        return self.vectors

    def edges(self) -> Tensor:
        return self._edges_from(self.log_widths + self.logits)

    @torch.no_grad()
    def describe_fields(self, stats: Statistics) -> list[Encoding]:
        first_edges = unwarp_edges(stats, self.scaling, self.bins, self._edges_from(self.log_widths))
        learnt_edges = unwarp_edges(stats, self.scaling, self.bins, self.edges())
        return [Encoding(first, learnt) for first, learnt in zip(first_edges, learnt_edges, strict=True)]

    def _edges_from(self, logits: Tensor) -> Tensor:
        logits = logits / self.temperature
        lowest = self.bins.edges[:, :1].double()
        highest = self.bins.edges[:, -1:].double()
        widths_below = self._shares(logits, self.below) * (self.anchor - lowest)
        widths_above = self._shares(logits, ~self.below & self.bins.is_real) * (highest - self.anchor)
        distances_below = running_sum(widths_below.flip(1)).flip(1)
        return (self.anchor - distances_below + running_sum(widths_above)).to(self.vectors.dtype)

    def _shares(self, logits: Tensor, is_included: Tensor) -> Tensor:
        """A softmax over the included bins. `floor` is added to each share, and they are rescaled to sum to 1."""
        shares = logits.masked_fill(~is_included, -1e30).softmax(dim=1)
        return is_included * (shares + self.floor) / (1 + is_included.sum(dim=1, keepdim=True) * self.floor)


def _stretch(edges: Floats, bins: int) -> Floats:
    """Exactly `bins` + 1 edges, interpolated between the given ones."""
    if not len(edges):
        return edges
    return np.interp(np.linspace(0, len(edges) - 1, bins + 1), np.arange(len(edges)), edges)
