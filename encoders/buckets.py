"""Encoders that give every value in a bucket the same vector."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoders.binning import BIN_TUNING, Edges, make_bins, unwarp_edges, warp_values
from encoders.interface import Encoding, Floats
from encoders.ops.kernels.plain import gather_per_field
from encoders.ops.lookup import Bins
from encoders.options import Size
from encoders.parameters import normal_parameter
from encoders.scaling import Scalings, as_float32
from encoders.tabular import TableEncoder
from fieldwise.stats.statistics import Statistics

UNKNOWN_ROW = 0


class Bucketing(TableEncoder):
    """Each value takes the one table row of its bin."""

    bins: Bins
    vectors: Tensor

    def table(self) -> Tensor:
        return self.vectors

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        bin_index, _ = self.bins.locate(self.scaling.warp(x))
        no_further_weights = x.new_empty(0, *x.shape)
        return bin_index, no_further_weights


class Quantile(Bucketing):
    """One vector for each quantile bin."""

    tuning = BIN_TUNING

    def __init__(
        self, stats: Statistics, dim: int, *, bins: Size = 16, edges: Edges = "quantile", scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.bins = make_bins(stats, self.scaling, bins, edges)
        self.vectors = normal_parameter(stats.width, self.bins.max_bins, dim, std=1e-5)

    def describe_fields(self, stats: Statistics) -> list[Encoding]:
        return [Encoding(edges) for edges in unwarp_edges(stats, self.scaling, self.bins, self.bins.edges)]


def log_token(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """floor(ln(n)^2) for the whole part n of a value above 2, and otherwise n; 0 for anything below 1."""
    whole = np.trunc(values).clip(0)
    return np.where(whole > 2, np.log(whole.clip(1)) ** 2, whole).astype(np.int64)


class LogBucket(Bucketing):
    """Criteo's log-squared buckets. Values below 1 and tokens that training never saw share one vector.

    It takes raw values. The benchmark's z-scores (`scaling: zscore`) put nearly all rows in one bucket.
    """

    default_scaling = "raw"
    row_of_step: Tensor  # (fields, bins): the table row of each bin between two steps

    def __init__(self, stats: Statistics, dim: int, *, scaling: Scalings = "raw") -> None:
        super().__init__(stats, dim, scaling)
        fields = list(stats.numeric.values())
        train_values = warp_values(stats, self.scaling, [field.summary.values for field in fields])
        shift, factor = self.scaling.lines.T
        maxima = np.array([values.max(initial=0) for values in train_values])
        steps = _token_steps(largest=((maxima + shift) * factor).max())

        # Searching the steps avoids a logarithm, which runtimes round differently.
        # A value on an edge is in the lower bin, so each edge lies just below its step.
        warped_steps = as_float32(steps / factor[:, None] - shift[:, None]).numpy()
        edges = np.nextafter(warped_steps, np.float32(-np.inf))
        self.bins = Bins(list(np.pad(edges, ((0, 0), (1, 1)), "edge")))
        self.bins.raw_edges = dict.fromkeys(stats.numeric, steps)

        token_of_bin = np.concatenate([[0], log_token(steps[:-1]), [0]])
        rows = np.full((len(fields), len(token_of_bin)), UNKNOWN_ROW)
        for column, field in enumerate(fields):
            seen_bins = np.searchsorted(edges[column], train_values[column])
            if field.summary.error:  # a summary that pooled values may hide rare tokens, so its whole range counts
                seen_bins = np.arange(seen_bins.min(), seen_bins.max() + 1)
            known_tokens = np.setdiff1d(token_of_bin[seen_bins], [0])
            is_known = np.isin(token_of_bin, known_tokens)
            rows[column] = np.where(is_known, np.searchsorted(known_tokens, token_of_bin) + 1, UNKNOWN_ROW)
        self.register_buffer("row_of_step", torch.from_numpy(rows))
        self.vectors = normal_parameter(stats.width, int(rows.max()) + 1, dim)

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        bin_index, no_further_weights = super().locate(x)
        return gather_per_field(self.row_of_step, bin_index), no_further_weights


def _token_steps(largest: Floats) -> Floats:
    """The whole numbers at which `log_token` changes, up to just past `largest`."""
    tokens = np.arange(2, int(log_token(largest)) + 3)
    return np.union1d([1, 2, 3], np.ceil(np.exp(np.sqrt(tokens))))
