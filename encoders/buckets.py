"""Encoders that give every value in a bucket the same vector."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoders.base import Size, small
from encoders.binning import Edges, make_bins, warp_values
from encoders.ops.kernels.plain import per_field
from encoders.ops.lookup import Bins
from encoders.scaling import Scalings, as_float32
from encoders.tabular import TableEncoder
from fieldwise.stats.statistics import Statistics

UNKNOWN_ROW = 0


class Bucketing(TableEncoder):
    bins: Bins
    vectors: Tensor

    def table(self) -> Tensor:
        return self.vectors

    def place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.bins.locate(self.scaling.warp(x))[0], x.new_empty(0, *x.shape)


class Quantile(Bucketing):
    def __init__(
        self, stats: Statistics, dim: int, *, bins: Size = 16, edges: Edges = "quantile", scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.bins = make_bins(stats, self.scaling, bins, edges)
        self.vectors = small(stats.width, self.bins.most, dim, std=1e-5)


def log_token(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """floor(ln(n)^2) for the whole part n of a value above 2, and otherwise n; 0 for anything below 1."""
    whole = np.trunc(values).clip(0)
    return np.where(whole > 2, np.log(whole.clip(1)) ** 2, whole).astype(np.int64)


class LogBucket(Bucketing):
    """Criteo's log-squared buckets. Values below 1 and tokens that training never saw share one vector.

    It takes raw values. The benchmark's z-scores (`scaling: zscore`) put nearly all rows in one bucket.
    """

    default_scaling = "raw"
    row_of_step: Tensor

    def __init__(self, stats: Statistics, dim: int, *, scaling: Scalings = "raw") -> None:
        super().__init__(stats, dim, scaling)
        fields = list(stats.numeric.values())
        points = warp_values(stats, self.scaling, [field.summary.values for field in fields])
        shift, factor = self.scaling.lines.T
        largest = ((np.array([own.max(initial=0) for own in points]) + shift) * factor).max()

        # The token changes at these whole numbers. Searching them avoids a logarithm that runtimes round differently.
        steps = np.union1d([1, 2, 3], np.ceil(np.exp(np.sqrt(np.arange(2, int(log_token(largest)) + 3)))))
        starts = np.nextafter(as_float32(steps / factor[:, None] - shift[:, None]).numpy(), np.float32(-np.inf))
        self.bins = Bins(list(np.pad(starts, ((0, 0), (1, 1)), "edge")))
        self.raw_edges = dict.fromkeys(stats.numeric, steps)
        tokens = np.concatenate([[0], log_token(steps[:-1]), [0]])
        rows = np.full((len(fields), len(tokens)), UNKNOWN_ROW)
        for place, field in enumerate(fields):
            seen = np.searchsorted(starts[place], points[place])
            if field.summary.error:  # pooled points hide rare tokens, so all within the range count as seen
                seen = np.arange(seen.min(), seen.max() + 1)
            known = np.setdiff1d(tokens[seen], [0])
            rows[place] = np.where(np.isin(tokens, known), np.searchsorted(known, tokens) + 1, UNKNOWN_ROW)
        self.register_buffer("row_of_step", torch.from_numpy(rows))
        self.vectors = small(stats.width, int(rows.max()) + 1, dim)

    def place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        step, no_weights = super().place(x)
        return per_field(self.row_of_step, step), no_weights
