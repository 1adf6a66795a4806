"""AutoDis (Guo et al. 2021): a softmax over learnt soft buckets, each with its own vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from encoders.base import NumericEncoder
from encoders.binning import Edges, as_inputs, make_bins
from encoders.interface import Encoding, Tuning
from encoders.ops.basis import mix_bases
from encoders.ops.kernels.plain import basis_weights, project
from encoders.options import Positive, Share, Size
from encoders.parameters import normal_parameter, uniform_parameter, xavier_parameter, zero_parameter
from encoders.scaling import Scalings
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics

Annealing = tuple[Positive, int] | None  # the temperature to start from, and the steps to reach the final one

REPORTED_BINS = 32  # the report draws the buckets' weights at the edges of this many quantile bins


class SoftBuckets(NumericEncoder):
    """A softmax over scores of buckets, weighing one vector each. A subclass computes the scores."""

    is_smooth = True
    step_counters = ("steps",)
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
        if bins.max_bins > buckets:
            raise InputError(f"`warm_start` gives {bins.max_bins} buckets, but `buckets` is {buckets}. Raise it.")
        inner_edges = self.scaling.finish(bins.edges.T).T[:, 1:-1]
        intercepts = -sharpness * functional.pad(inner_edges.cumsum(dim=1), (1, 0))
        self.slopes = nn.Parameter(sharpness * torch.arange(buckets) * bins.is_real)
        self.intercepts = nn.Parameter(intercepts.masked_fill(~bins.is_real, -1e4))

    @property
    def temperature(self) -> Tensor:
        progress = (self.steps / max(self.anneal_steps, 1)).clamp(max=1)
        return self.first_temperature + (self.final_temperature - self.first_temperature) * progress

    def observe(self, x: Tensor, is_missing: Tensor) -> None:
        self.steps += 1

    def bucket_weights(self, x: Tensor) -> Tensor:
        """The weight of each soft bucket, (batch, fields, buckets), for what `Statistics.transform` gives."""
        raise NotImplementedError

    @torch.no_grad()
    def describe_fields(self, stats: Statistics) -> list[Encoding]:
        values = [field.edges(REPORTED_BINS) for field in stats.numeric.values()]
        weights = self.bucket_weights(as_inputs(stats, values)).double().numpy()
        return [
            Encoding(weights_at=field_values, weights=weights[: len(field_values), column])
            for column, field_values in enumerate(values)
        ]


class AutoDis(SoftBuckets):
    """The paper's scorer, following NumEmbBench: one hidden layer with a skip connection and no biases."""

    tuning = Tuning("temperature", (0.01, 0.25, 1.0))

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
        self.weight = xavier_parameter(stats.width, buckets)
        self.mixing = xavier_parameter(stats.width, buckets, buckets)
        self.vectors = normal_parameter(stats.width, buckets, dim)
        if warm_start:
            # The scorer starts at zero.
            self.mixing = nn.Parameter(-skip * torch.eye(buckets).repeat(stats.width, 1, 1))
            self.start_from_buckets(stats, warm_start, sharpness)

    def _lines(self) -> tuple[Tensor, Tensor, Tensor]:
        """The scores' slopes above and below zero, and their offsets."""
        # Without biases the scores are |x| times those of 1 or of -1, so the matrix never meets the batch.
        hidden = functional.leaky_relu(torch.stack([self.weight, -self.weight]), 0.01)
        at_one, at_minus_one = project(hidden, self.mixing.mT) + self.skip * hidden
        above = at_one
        below = -at_minus_one
        offsets = torch.zeros_like(at_one)
        if self.slopes is not None and self.intercepts is not None:
            above = above + self.slopes
            below = below + self.slopes
            offsets = self.intercepts
        return above / self.temperature, below / self.temperature, offsets / self.temperature

    def bucket_weights(self, x: Tensor) -> Tensor:
        return basis_weights(self.scaling(self.filled(x)), *self._lines(), waves=False)

    def encode(self, x: Tensor) -> Tensor:
        return mix_bases(self.scaling(x), *self._lines(), self.vectors, waves=False)


class AutoDisMlp(SoftBuckets):
    """Buckets scored by a small ReLU network with biases and dropout."""

    tuning = Tuning("temperature", (0.3, 1.5, 0.7))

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
        self.weight = uniform_parameter(stats.width, hidden, bound=1)
        self.bias = uniform_parameter(stats.width, hidden, bound=1)
        self.mixing = uniform_parameter(stats.width, hidden, buckets, bound=0 if warm_start else hidden**-0.5)
        self.mixing_bias = zero_parameter(stats.width, buckets)
        self.vectors = normal_parameter(stats.width, buckets, dim, std=0.02)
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
