"""Encoders that interpolate between one vector at each bin edge."""

import torch
from torch import Tensor

from encoders.binning import BIN_TUNING, Edges, make_bins, unwarp_edges
from encoders.interface import Encoding
from encoders.ops.lookup import Bins
from encoders.options import Size
from encoders.parameters import normal_parameter, uniform_parameter
from encoders.scaling import Scalings
from encoders.tabular import TableEncoder
from fieldwise.stats.statistics import Statistics


class Interpolating(TableEncoder):
    """A subclass sets `bins`, and its `table` holds the vector at each edge."""

    tuning = BIN_TUNING
    bins: Bins
    extrapolate = False  # if true, the end bins' lines continue beyond the train range

    def edges(self) -> Tensor:
        return self.bins.edges

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        edges = self.edges() if self.frozen_table is None else self.bins.edges
        return self.bins.locate(self.scaling.warp(x), edges, self.extrapolate)

    def freeze(self) -> None:
        super().freeze()
        self.bins.edges = self.edges().detach().clone()

    def describe_fields(self, stats: Statistics) -> list[Encoding]:
        return [Encoding(edges) for edges in unwarp_edges(stats, self.scaling, self.bins, self.bins.edges)]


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
        self.steps = uniform_parameter(stats.width, self.bins.max_bins, dim, bound=self.bins.max_bins**-0.5)
        self.bias = uniform_parameter(stats.width, dim, bound=self.bins.max_bins**-0.5)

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
        self.steps = normal_parameter(stats.width, self.bins.max_bins, dim)
        self.weight = uniform_parameter(stats.width, dim, bound=dim**-0.5)
        self.bias = uniform_parameter(stats.width, dim, bound=dim**-0.5)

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
        self.steps = uniform_parameter(*self.steps.shape, bound=0 if published else self.bins.max_bins**-0.5)

    def table(self) -> Tensor:
        return running_sum(self.steps)

    def missing_row(self, table: Tensor) -> Tensor:
        return self.at_center(table)  # the missing vector comes after the ReLU

    def embed(self, x: Tensor, is_missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        correction = super().embed(x, is_missing, context, x.dtype).relu()
        encoded = correction + self.line(self.scaling.warp(x))
        return self.with_missing(encoded, is_missing).to(dtype)
