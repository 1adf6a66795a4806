"""Encoders that interpolate between one vector at each bin edge."""

import numpy as np
import torch
from torch import Tensor

from encoders.base import Positive, Share, Size, small, uniform, zeros
from encoders.binning import Edges, as_bins, make_bins, raw_edges, warp_values
from encoders.ops.lookup import Bins
from encoders.scaling import Scalings
from encoders.tabular import TableEncoder
from fieldwise.stats.statistics import Statistics


class Interpolating(TableEncoder):
    """A subclass says where its edges are, and its table holds the vector at each."""

    bins: Bins
    extrapolate = False

    def edges(self) -> Tensor:
        return self.bins.edges

    def place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        edges = self.edges() if self.frozen_table is None else self.bins.edges
        return self.bins.locate(self.scaling.warp(x), edges, self.extrapolate)

    def freeze(self) -> None:
        super().freeze()
        self.bins.edges = self.edges().detach().clone()


def running_sum(steps: Tensor) -> Tensor:
    """The total before each bin and after the last. PLE adds the whole step of every bin that a value has passed."""
    return torch.cat([torch.zeros_like(steps[:, :1]), steps.cumsum(dim=1)], dim=1)


class PleA(Interpolating):
    """Piecewise-linear encoding, projected. After Gorishniy et al. (2022)."""

    extrapolate = True

    def __init__(
        self, stats: Statistics, dim: int, *, bins: Size = 16, edges: Edges = "quantile", scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.bins = make_bins(stats, self.scaling, bins, edges)
        self.steps = uniform(stats.width, self.bins.most, dim, bound=self.bins.most**-0.5)
        self.bias = uniform(stats.width, dim, bound=self.bins.most**-0.5)

    def table(self) -> Tensor:
        return running_sum(self.steps) + self.bias[:, None]


class PleB(Interpolating):
    """A linear encoder plus a piecewise-linear correction, as in TabM.

    The steps start at 1e-4 rather than zero, so that values which a z-score merges differ from the first batch on.
    """

    extrapolate = True

    def __init__(
        self, stats: Statistics, dim: int, *, bins: Size = 16, edges: Edges = "quantile", scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.bins = make_bins(stats, self.scaling, bins, edges)
        self.steps = small(stats.width, self.bins.most, dim)
        self.weight = uniform(stats.width, dim, bound=dim**-0.5)
        self.bias = uniform(stats.width, dim, bound=dim**-0.5)

    def line(self, warped: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.scaling.finish(warped)[..., None], self.weight)

    def table(self) -> Tensor:
        # A straight line is its own interpolation, so it joins the table and costs no pass over the batch.
        return running_sum(self.steps) + self.line(self.bins.edges.T).transpose(0, 1)


class PleRelu(PleB):
    """Version B with a ReLU on the correction.

    The published steps start at zero, where ReLU passes no gradient, so they never move. Ours start as in version A.
    """

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bins: Size = 16,
        edges: Edges = "quantile",
        published: bool = False,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, bins=bins, edges=edges, scaling=scaling)
        self.steps = uniform(*self.steps.shape, bound=0 if published else self.bins.most**-0.5)

    def table(self) -> Tensor:
        return running_sum(self.steps)

    def missing_row(self, table: Tensor) -> Tensor:
        return self.at_centre(table)  # the missing vector comes after the ReLU

    def embed(self, x: Tensor, missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        encoded = super().embed(x, missing, context, x.dtype).relu() + self.line(self.scaling.warp(x))
        return self.with_missing(encoded, missing).to(dtype)


class Deer(Interpolating):
    """Interpolation between edges that are themselves learnt (Cheng 2022), following NumEmbBench.

    Published, the bins share out the whole range, so a slight change to an outlier's vast bin sweeps all other edges
    off the data. Ours share out each side of the median, and keep tie-aware edges rather than stretch them.
    """

    log_widths: Tensor
    anchor: Tensor
    below: Tensor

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
        raw = raw_edges(stats, bins, edges or ("published" if published else "quantile"))
        if published:
            raw = [np.interp(np.linspace(0, len(e) - 1, bins + 1), np.arange(len(e)), e) if len(e) else e for e in raw]
        self.bins = as_bins(warp_values(stats, self.scaling, raw), bins)
        self.temperature, self.floor = temperature, floor
        start = self.bins.edges.double()
        nearest = (start - self.scaling.warp(torch.zeros(1, stats.width)).T).abs().argmin(dim=1, keepdim=True)
        nearest = nearest * (not published)
        self.register_buffer("anchor", start.gather(1, nearest))
        self.register_buffer("below", torch.arange(self.bins.most) < nearest)
        # The logits are these float64 logarithms plus a learnt part: float32 alone would misplace narrow bins.
        self.register_buffer("log_widths", start.diff(dim=1).clamp(min=1e-300).log())
        self.logits = zeros(stats.width, self.bins.most)
        self.vectors = small(stats.width, self.bins.most + 1, dim)

    def edges(self, learnt: bool = True) -> Tensor:
        logits = (self.log_widths + self.logits * learnt) / self.temperature
        low, high = self.bins.edges[:, :1].double(), self.bins.edges[:, -1:].double()
        left = self._shares(logits, self.below) * (self.anchor - low)
        right = self._shares(logits, ~self.below & self.bins.real) * (high - self.anchor)
        return (self.anchor - running_sum(left.flip(1)).flip(1) + running_sum(right)).to(self.vectors.dtype)

    def _shares(self, logits: Tensor, side: Tensor) -> Tensor:
        shares = logits.masked_fill(~side, -1e30).softmax(dim=1)
        return side * (shares + self.floor) / (1 + side.sum(dim=1, keepdim=True) * self.floor)

    def table(self) -> Tensor:
        return self.vectors
