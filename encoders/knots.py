"""Fieldwise's own encoder."""

from torch import Tensor

from encoders.base import Size, small
from encoders.binning import Edges, make_bins
from encoders.piecewise import Interpolating, running_sum
from encoders.scaling import Scalings
from fieldwise.statistics import Statistics


class Knots(Interpolating):
    def __init__(
        self, stats: Statistics, dim: int, *, bins: Size = 64, edges: Edges = "quantile", scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.bins = make_bins(stats, self.scaling, bins, edges)
        self.steps = small(stats.width, self.bins.most, dim)

    def table(self) -> Tensor:
        table = running_sum(self.steps)
        centre = self.scaling.warp(table.new_zeros(1, self.width))
        return table - self.bins.interpolate(centre, table).transpose(0, 1)
