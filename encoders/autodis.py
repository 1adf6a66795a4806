"""AutoDis (Guo et al. 2021): a softmax over learnt soft buckets, each with its own vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from encoders.base import NumericEncoder, Positive, Share, Size, small, uniform, xavier, zeros
from encoders.binning import Edges, make_bins
from encoders.ops.basis import mix_bases
from encoders.ops.kernels.plain import basis_weights, project
from encoders.scaling import Scalings
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics

Annealing = tuple[Positive, int] | None  # the temperature to start from, and the steps to reach the final one


class SoftBuckets(NumericEncoder):
    """What both scorers share: annealing and the warm start."""

    steps: Tensor
    vectors: nn.Parameter

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings, temperature: float, anneal: Annealing) -> None:
        super().__init__(stats, dim, scaling)
        self.final_temperature = temperature
        self.first_temperature, self.anneal_steps = anneal or (temperature, 1)
        self.register_buffer("steps", torch.tensor(0))
        self.slopes: nn.Parameter | None = None
        self.intercepts: nn.Parameter | None = None

    def start_from_buckets(self, stats: Statistics, edges: Edges, sharpness: float) -> None:
        """Add straight lines to the scores, such that the highest changes exactly at each edge."""
        buckets = self.vectors.shape[1]
        bins = make_bins(stats, self.scaling, buckets, edges)
        if bins.most > buckets:
            raise InputError(f"`warm_start` gives {bins.most} buckets, but `buckets` is {buckets}. Raise it.")
        inner = self.scaling.finish(bins.edges.T).T[:, 1:-1]
        intercepts = -sharpness * functional.pad(inner.cumsum(dim=1), (1, 0))
        self.slopes = nn.Parameter(sharpness * torch.arange(buckets) * bins.real)
        self.intercepts = nn.Parameter(intercepts.masked_fill(~bins.real, -1e4))

    @property
    def temperature(self) -> Tensor:
        progress = (self.steps / max(self.anneal_steps, 1)).clamp(max=1)
        return self.first_temperature + (self.final_temperature - self.first_temperature) * progress

    def observe(self, x: Tensor, missing: Tensor) -> None:
        self.steps += 1

    def bucket_weights(self, x: Tensor) -> Tensor:
        """The weight of each soft bucket, (batch, fields, buckets), for what `Statistics.transform` gives."""
        raise NotImplementedError


class AutoDis(SoftBuckets):
    """The paper's scorer, following NumEmbBench: one hidden layer with a skip connection and no biases."""

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        buckets: Size = 16,
        temperature: Positive = 0.05,
        anneal: Annealing = None,
        skip: float = 1.0,
        warm_start: Edges | None = None,
        sharpness: Positive = 1.0,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling, temperature, anneal)
        self.skip = skip
        self.weight = xavier(stats.width, buckets)
        self.mixing = xavier(stats.width, buckets, buckets)
        self.vectors = small(stats.width, buckets, dim)
        if warm_start:
            # The scorer starts at zero.
            self.mixing = nn.Parameter(-skip * torch.eye(buckets).repeat(stats.width, 1, 1))
            self.start_from_buckets(stats, warm_start, sharpness)

    def _lines(self) -> tuple[Tensor, Tensor, Tensor]:
        """The scores' slopes above and below zero, and their offsets."""
        # Without biases the scores are |x| times those of 1 or of -1, so the matrix never meets the batch.
        hidden = functional.leaky_relu(torch.stack([self.weight, -self.weight]), 0.01)
        at_one, at_minus_one = project(hidden, self.mixing.mT) + self.skip * hidden
        above, below, offsets = at_one, -at_minus_one, torch.zeros_like(at_one)
        if self.slopes is not None and self.intercepts is not None:
            above, below, offsets = above + self.slopes, below + self.slopes, self.intercepts
        return above / self.temperature, below / self.temperature, offsets / self.temperature

    def bucket_weights(self, x: Tensor) -> Tensor:
        return basis_weights(self.scaling(self.filled(x)), *self._lines(), waves=False)

    def encode(self, x: Tensor) -> Tensor:
        return mix_bases(self.scaling(x), *self._lines(), self.vectors, waves=False)


class AutoDisMlp(SoftBuckets):
    """Buckets scored by a small ReLU network with biases and dropout."""

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        buckets: Size = 10,
        hidden: Size = 64,
        dropout: Share = 0.1,
        temperature: Positive = 1.0,
        anneal: Annealing = None,
        warm_start: Edges | None = None,
        sharpness: Positive = 10.0,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling, temperature, anneal)
        self.dropout = nn.Dropout(dropout)
        self.weight, self.bias = uniform(stats.width, hidden, bound=1), uniform(stats.width, hidden, bound=1)
        self.mixing = uniform(stats.width, hidden, buckets, bound=0 if warm_start else hidden**-0.5)
        self.mixing_bias = zeros(stats.width, buckets)
        self.vectors = small(stats.width, buckets, dim, std=0.02)
        if warm_start:
            self.start_from_buckets(stats, warm_start, sharpness)

    def bucket_weights(self, x: Tensor) -> Tensor:
        scaled = self.scaling(self.filled(x))[..., None]
        hidden = self.dropout(torch.addcmul(self.bias, scaled, self.weight).relu())
        scores = project(hidden, self.mixing) + self.mixing_bias
        if self.slopes is not None and self.intercepts is not None:
            scores = scores + torch.addcmul(self.intercepts, scaled, self.slopes)
        return (scores / self.temperature).softmax(dim=-1)

    def encode(self, x: Tensor) -> Tensor:
        return project(self.bucket_weights(x), self.vectors)
