"""Fieldwise's own encoder, and the default."""

from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from encoders.base import Size, small
from encoders.binning import Edges, as_bins, raw_edges, warp_values
from encoders.piecewise import Interpolating, running_sum
from encoders.scaling import Scalings
from fieldwise.stats.cuts import running_total
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary

Floats = NDArray[Any]

# Chosen by cross-validation; see docs/accuracy.md.
STEP_GAIN = 4.0
STEP_START = 0.1
JAGGED_FROM = 4.0  # neighbouring bins' label rates must differ this many times more than chance would have them


class Knots(Interpolating):
    """Interpolates between vectors at the median of each bin, and is zero at the field's centre.

    The vectors are a random walk over the rank: each step is scaled by the root of the rows that it spans, so the
    curve is smooth, and more bins add detail but no variance. Some fields are not smooth, such as codes and amounts
    with special values. Where the train labels show that, each knot also gets a vector of its own, times `jagged`.
    """

    step_scale: Tensor
    own_scale: Tensor

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bins: Size = 128,
        edges: Edges = "quantile",
        jagged: Annotated[float, Field(ge=0)] = 3.0,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling)
        pairs = zip(stats.numeric.values(), raw_edges(stats, bins, edges), strict=True)
        medians, rows, positives = zip(*(_bin_contents(field.summary, own) for field, own in pairs), strict=True)
        knots = warp_values(stats, self.scaling, medians)
        self.bins = as_bins(knots)

        step_scale, own_scale = np.zeros((stats.width, self.bins.most, 1), np.float32), []
        for place, own in enumerate(knots):
            knot = np.unique(own, return_inverse=True)[1]  # float32 may have merged some
            counts = np.bincount(knot, rows[place])
            spanned = (counts[1:] + counts[:-1]) / 2 / max(counts.sum(), 1)
            step_scale[place, : len(spanned), 0] = STEP_GAIN * np.sqrt(spanned)
            own_scale.append(jagged * _jaggedness(counts, np.bincount(knot, positives[place])))
        self.register_buffer("step_scale", torch.from_numpy(step_scale))
        self.register_buffer("own_scale", torch.tensor(own_scale, dtype=torch.float32)[:, None, None])
        self.steps = small(stats.width, self.bins.most, dim, std=STEP_START)
        self.own = small(stats.width, self.bins.most + 1, dim)

    def table(self) -> Tensor:
        table = torch.addcmul(running_sum(self.steps * self.step_scale), self.own, self.own_scale)
        # Most rows of a sparse field sit at its centre, and then add nothing to the first layer's input.
        return table - self.at_centre(table)

    def missing_row(self, table: Tensor) -> Tensor:
        assert self.missing is not None
        return self.missing[:, None]


def _bin_contents(summary: Summary, edges: Floats) -> tuple[Floats, Floats, Floats]:
    """The median, the rows and the positives of each bin that holds any. A single bin is split at its lowest value."""
    points = len(summary.values)
    bounds = np.unique([0, *np.searchsorted(summary.values, edges[1:-1], side="right"), points])
    if len(bounds) == 2:
        bounds = np.unique([0, 1, points])
    before = running_total(summary.counts)
    middle = np.searchsorted(before, (before[bounds[:-1]] + before[bounds[1:]]) // 2, side="right") - 1
    rows, positives = (np.diff(total[bounds]).astype(float) for total in (before, running_total(summary.positives)))
    return summary.values[middle], rows, positives


def _jaggedness(rows: Floats, positives: Floats) -> float:
    """From 0 to 1: how far each bin's label rate departs from its two neighbours', beyond what chance explains."""
    own, around = rows[1:-1], rows[:-2] + rows[2:]
    own_positives, around_positives = positives[1:-1], positives[:-2] + positives[2:]
    rate = (own_positives + around_positives) / (own + around)
    variance = rate * (1 - rate) * (1 / own + 1 / around)
    squared_z = (own_positives / own - around_positives / around)[variance > 0] ** 2 / variance[variance > 0]
    if not len(squared_z):
        return 0.0
    at_least = squared_z.mean() - 4 / np.sqrt(len(squared_z))  # about two standard errors below the mean
    return float(1 - JAGGED_FROM / max(at_least, JAGGED_FROM))
