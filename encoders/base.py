"""What every numeric encoder shares: scaling, missing values, and how parameters start."""

import math
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from encoders.scaling import Scaling, ScalingName, Scalings
from fieldwise.stats.edges import MAX_BINS
from fieldwise.stats.statistics import Statistics

Size = Annotated[int, Field(ge=1, le=MAX_BINS)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class NumericEncoder(nn.Module):
    """Maps `Statistics.transform`'s output, (batch, fields), to (batch, fields, dim).

    A subclass implements `encode`, which never sees a missing value: one is encoded as the field's centre, plus a
    learnt vector. A field that was constant or empty in training has taught nothing, so its value is ignored.
    """

    default_scaling: ScalingName = "zscore"  # for the fields that a scaling by field leaves out
    is_real: Tensor | None = None  # during a trainer's forward pass: which of the batch's rows are no padding
    varies: Tensor
    seen: Tensor

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings = "zscore") -> None:
        super().__init__()
        fields = stats.numeric.values()
        self.width = stats.width
        self.outputs = stats.width  # the number of vectors that it emits
        self.scaling = Scaling(stats, scaling, self.default_scaling)
        self.register_buffer("varies", torch.tensor([field.varies for field in fields]))
        self.register_buffer("seen", torch.tensor([field.count > 0 for field in fields]))
        # With no missing value to learn from, the vectors would cost a pass over the output and stay zero.
        self.missing = small(stats.width, dim) if any(field.summary.missing for field in fields) else None

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """`context` is the categorical embeddings, (batch, categorical fields, dim), for encoders that use them."""
        if x.ndim != 2 or x.shape[1] != self.width:
            raise ValueError(f"Expected inputs of shape (batch, {self.width}), but got {tuple(x.shape)}.")
        missing, x, device = x.isnan(), self.filled(x), x.device.type
        if self.training:
            with torch.no_grad():
                self.observe(x, missing)
        if not torch.is_autocast_enabled(device):
            return self.embed(x, missing, context, x.dtype)
        # Under autocast only the output is narrow. Values, edges and tables stay float32.
        with torch.autocast(device, enabled=False):
            return self.embed(x, missing, context, torch.get_autocast_dtype(device))

    def filled(self, x: Tensor) -> Tensor:
        return torch.where(self.varies & ~x.isnan(), x, 0)

    def embed(self, x: Tensor, missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        return self.with_missing(self.encode_in_context(x, context), missing).to(dtype)

    def with_missing(self, encoded: Tensor, missing: Tensor) -> Tensor:
        return encoded if self.missing is None else self.add_missing(encoded, (missing & self.seen).to(encoded.dtype))

    def encode(self, x: Tensor) -> Tensor:
        """`x` is centred but not yet scaled; `self.scaling(x)` does that."""
        raise NotImplementedError

    def encode_in_context(self, x: Tensor, context: Tensor | None) -> Tensor:
        return self.encode(x)

    def observe(self, x: Tensor, missing: Tensor) -> None:
        """Update any running state with a training batch, before it is encoded."""

    def add_missing(self, encoded: Tensor, missing: Tensor) -> Tensor:
        assert self.missing is not None
        return torch.addcmul(encoded, missing[..., None], self.missing)


def small(*shape: int, std: float = 1e-4) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * std)


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def uniform(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def xavier(*shape: int) -> nn.Parameter:
    """Xavier uniform over the last two dimensions."""
    return uniform(*shape, bound=math.sqrt(6 / (shape[-1] + shape[-2])))


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_normal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def relu_network(sizes: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers between consecutive `sizes`, each followed by ReLU."""
    network = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        network.append(linear(inputs, outputs))
        network.append(nn.ReLU())
        if dropout:
            network.append(nn.Dropout(dropout))
    return network
