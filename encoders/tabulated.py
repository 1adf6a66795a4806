"""A smooth encoder as a lookup table, for serving."""

import numpy as np
import torch
from torch import Tensor

from encoders.adaptive import Dae
from encoders.autodis import SoftBuckets
from encoders.base import NumericEncoder
from encoders.binning import as_bins
from encoders.bspline import BSpline
from encoders.periodic import Pbld, Periodic
from encoders.piecewise import Interpolating
from encoders.scaling import as_float32
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics

SMOOTH = (SoftBuckets, Periodic, Pbld, Dae, BSpline)
ROUNDS = 12
REACH = (0.01, 0.1, 1.0)  # points beyond each end, in train ranges; further out, the table is flat
OUTSIDE_WEIGHT = 0.01  # of an error beyond the train range, where few values fall


class Tabulated(Interpolating):
    """A quarter of the points are train quantiles. The others go, in rounds, where a straight line errs the most."""

    vectors: Tensor

    @torch.no_grad()
    def __init__(self, smooth: NumericEncoder, stats: Statistics, points: int) -> None:
        start = as_float32(np.transpose([_start(field, points // 4) for field in stats.numeric.values()]))
        x, (low, high) = start.sort(dim=0).values, start[:2]
        for left in range(ROUNDS, 0, -1):
            middles, ends = x[:-1] / 2 + x[1:] / 2, _encode(smooth, x)
            errors = (_encode(smooth, middles) - (ends[:-1] + ends[1:]) / 2).norm(dim=2)
            errors *= torch.where((middles < low) | (middles > high), OUTSIDE_WEIGHT, 1)
            worst = errors.topk(min((points - len(x)) // left, len(middles)), dim=0).indices
            x = torch.cat([x, middles.gather(0, worst)]).sort(dim=0).values

        bins = as_bins(list(x.T.numpy()))
        vectors = _encode(smooth, bins.edges.T).transpose(0, 1).contiguous()
        super().__init__(stats, vectors.shape[2], "zscore")
        self.bins, self.missing = bins, smooth.missing
        self.register_buffer("vectors", vectors)

    def table(self) -> Tensor:
        return self.vectors


def _start(field: NumericField, quantiles: int) -> np.ndarray:
    """Centred: the least and the greatest value, and then the other points to start from."""
    levels = np.linspace(0, 1, quantiles)
    values = field.summary.quantiles(levels) - field.center if field.varies else levels - 0.5
    beyond = np.ptp(values) * np.array(REACH)
    return np.concatenate(
        [values[[0, -1]], values[1:-1], [0, field.mean - field.center], values[0] - beyond, values[-1] + beyond]
    )


def _encode(smooth: NumericEncoder, x: Tensor) -> Tensor:
    return torch.cat([smooth(part) for part in x.split(64)])
