"""A smooth encoder as a lookup table, for serving."""

import numpy as np
import torch
from torch import Tensor

from encoders.base import NumericEncoder
from encoders.binning import as_bins
from encoders.piecewise import Interpolating
from encoders.scaling import as_float32
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.stats.statistics import Statistics

ROWS_AT_ONCE = 64
ROUNDS = 12
REACH = (0.01, 0.1, 1.0)  # points beyond each end, in train ranges; further out, the table is flat
OUTSIDE_WEIGHT = 0.01  # of an error beyond the train range, where few values fall


class Tabulated(Interpolating):
    """A quarter of the points are train quantiles. The rest are added in rounds, where interpolation is worst."""

    vectors: Tensor

    @torch.no_grad()
    def __init__(self, smooth: NumericEncoder, stats: Statistics, points: int) -> None:
        bins = as_bins(list(_choose_points(smooth, stats, points).T.numpy()))
        vectors = _encode(smooth, bins.edges.T).transpose(0, 1).contiguous()
        super().__init__(stats, vectors.shape[2], "zscore")
        self.bins = bins
        self.missing = smooth.missing
        self.register_buffer("vectors", vectors)

    def table(self) -> Tensor:
        return self.vectors


def _choose_points(smooth: NumericEncoder, stats: Statistics, count: int) -> Tensor:
    """The sorted, centred values at which to tabulate each field, (count, fields)."""
    first_points = as_float32(np.transpose([_first_points(field, count // 4) for field in stats.numeric.values()]))
    minimum, maximum = first_points[:2]
    points = first_points.sort(dim=0).values
    for rounds_left in range(ROUNDS, 0, -1):
        middles = points[:-1] / 2 + points[1:] / 2
        vectors = _encode(smooth, points)
        errors = (_encode(smooth, middles) - (vectors[:-1] + vectors[1:]) / 2).norm(dim=2)
        errors *= torch.where((middles < minimum) | (middles > maximum), OUTSIDE_WEIGHT, 1)
        new_points = min((count - len(points)) // rounds_left, len(middles))
        worst = errors.topk(new_points, dim=0).indices
        points = torch.cat([points, middles.gather(0, worst)]).sort(dim=0).values
    return points


def _first_points(field: NumericField, quantiles: int) -> np.ndarray:
    """Centred values to start from. The first two are the train minimum and maximum."""
    levels = np.linspace(0, 1, quantiles)
    values = field.summary.quantiles(levels) - field.center if field.varies else levels - 0.5
    center_and_mean = [0, field.mean - field.center]
    beyond = np.ptp(values) * np.array(REACH)
    return np.concatenate([values[[0, -1]], values[1:-1], center_and_mean, values[0] - beyond, values[-1] + beyond])


def _encode(smooth: NumericEncoder, x: Tensor) -> Tensor:
    return torch.cat([smooth(part) for part in x.split(ROWS_AT_ONCE)])
