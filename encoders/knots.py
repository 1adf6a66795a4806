"""`knots`, the default encoder, which was designed for Fieldwise."""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from encoders.binning import Edges, as_bins, raw_edges, warp_values
from encoders.interface import Floats, Tuning
from encoders.options import Size
from encoders.parameters import normal_parameter
from encoders.piecewise import Interpolating, running_sum
from encoders.scaling import Scalings
from fieldwise.stats.cuts import running_total
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.summary import Summary

# Chosen by cross-validation; see docs/accuracy.md.
STEP_GAIN = 4.0
STEP_START = 0.1
JAGGED_FROM = 4.0  # neighbouring bins' label rates must differ this many times more than chance would have them


class Knots(Interpolating):
    """Interpolates between vectors at the median of each bin, and is zero at the field's centre.

    A knot is the median of a bin. Its vector is the sum of the learnt steps before it. Each step is scaled by the
    square root of the share of rows that it spans, so the curve is smooth, and more bins add no variance.

    Some fields are not smooth, such as codes, or amounts with special values. Where the train labels show that, each
    knot also gets a separate vector, which `jagged` scales.
    """

    tuning = Tuning("bins", (32, 256, 64))
    step_scale: Tensor  # (fields, bins, 1)
    own_scale: Tensor  # (fields, 1, 1): the factor on `own`, the knots' separate vectors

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
        summaries = [field.summary for field in stats.numeric.values()]
        contents = list(map(_bin_contents, summaries, raw_edges(stats, bins, edges)))
        knots = warp_values(stats, self.scaling, [content.medians for content in contents])
        self.bins = as_bins(knots)

        step_scale = np.zeros((stats.width, self.bins.max_bins, 1), np.float32)
        own_scale = []
        for column, content in enumerate(contents):
            _, knot_of_bin = np.unique(knots[column], return_inverse=True)  # float32 may have merged some medians
            rows = np.bincount(knot_of_bin, content.rows)
            positives = np.bincount(knot_of_bin, content.positives)
            spanned_share = (rows[1:] + rows[:-1]) / 2 / max(rows.sum(), 1)
            step_scale[column, : len(spanned_share), 0] = STEP_GAIN * np.sqrt(spanned_share)
            own_scale.append(jagged * _jaggedness(rows, positives))
        self.register_buffer("step_scale", torch.from_numpy(step_scale))
        self.register_buffer("own_scale", torch.tensor(own_scale, dtype=torch.float32)[:, None, None])
        self.steps = normal_parameter(stats.width, self.bins.max_bins, dim, std=STEP_START)
        self.own = normal_parameter(stats.width, self.bins.max_bins + 1, dim)

    def table(self) -> Tensor:
        table = torch.addcmul(running_sum(self.steps * self.step_scale), self.own, self.own_scale)
        # Most rows of a sparse field sit at its centre, and then add nothing to the first layer's input.
        return table - self.at_center(table)

    def missing_row(self, table: Tensor) -> Tensor:
        assert self.missing is not None
        return self.missing[:, None]


class _BinContents(NamedTuple):
    medians: Floats
    rows: Floats
    positives: Floats


def _bin_contents(summary: Summary, edges: Floats) -> _BinContents:
    """What each bin holds, leaving out empty bins. A single bin is split in two after its lowest value."""
    value_count = len(summary.values)
    bounds = np.unique([0, *np.searchsorted(summary.values, edges[1:-1], side="right"), value_count])
    if len(bounds) == 2:
        bounds = np.unique([0, 1, value_count])
    rows_before = running_total(summary.counts)
    positives_before = running_total(summary.positives)
    middle_rows = (rows_before[bounds[:-1]] + rows_before[bounds[1:]]) // 2
    median_indices = np.searchsorted(rows_before, middle_rows, side="right") - 1
    return _BinContents(
        medians=summary.values[median_indices],
        rows=np.diff(rows_before[bounds]).astype(float),
        positives=np.diff(positives_before[bounds]).astype(float),
    )


def _jaggedness(rows: Floats, positives: Floats) -> float:
    """From 0 to 1: how far the bins' label rates depart from their neighbours', beyond what chance explains.

    Each inner bin is compared with its two neighbours by a z-test. If the field is smooth, the mean of z^2 is about 1.
    """
    bin_rows = rows[1:-1]
    bin_positives = positives[1:-1]
    neighbour_rows = rows[:-2] + rows[2:]
    neighbour_positives = positives[:-2] + positives[2:]
    pooled_rate = (bin_positives + neighbour_positives) / (bin_rows + neighbour_rows)
    variance = pooled_rate * (1 - pooled_rate) * (1 / bin_rows + 1 / neighbour_rows)
    difference = bin_positives / bin_rows - neighbour_positives / neighbour_rows
    is_testable = variance > 0
    if not is_testable.any():
        return 0.0
    squared_z = difference[is_testable] ** 2 / variance[is_testable]
    lower_bound = squared_z.mean() - 4 / np.sqrt(len(squared_z))  # about two standard errors below the mean
    return float(1 - JAGGED_FROM / max(lower_bound, JAGGED_FROM))
