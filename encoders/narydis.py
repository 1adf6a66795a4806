"""NaryDis (Chen et al. 2022), following NumEmbBench: a value's digits in several bases."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from encoders.base import NumericEncoder
from encoders.binning import make_bins
from encoders.interface import Tuning
from encoders.ops.kernels.plain import project
from encoders.options import Share
from encoders.parameters import linear_layer, normal_parameter, relu_network
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics

Digits = Annotated[int, Field(ge=1, le=18)]
Bases = Annotated[tuple[Annotated[int, Field(ge=2, le=10)], ...], Field(min_length=1)]
BASES = (2, 3, 5, 7, 10)
CONTRASTED_ROWS = 512
CONTRAST_TEMPERATURE = 0.1


class NaryDisLite(NumericEncoder):
    """In each base, the digits weigh one vector for each digit position. The bases' results are averaged."""

    tuning = Tuning("digits", (8, 12, 10))
    powers: Tensor
    bases: Tensor

    def __init__(
        self, stats: Statistics, dim: int, *, bases: Bases = BASES, digits: Digits = 16, scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.register_buffer("bases", torch.tensor(bases)[:, None])
        self.register_buffer("powers", self.bases ** torch.arange(digits))
        self.vectors = normal_parameter(stats.width, len(bases), digits + 1, dim)

    def slots(self, x: Tensor) -> Tensor:
        """The digits of round(100 x) from the lowest up, then the sign: (batch, fields, bases, digits + 1)."""
        number = (self.scaling(x) * 100).round().clamp(-1e18, 1e18)[..., None, None]
        digits = (number.abs().long() // self.powers % self.bases).to(x.dtype)
        is_negative = (number < 0).to(x.dtype).expand(-1, -1, len(self.bases), -1)
        slots = torch.cat([digits, is_negative], dim=-1)
        # Zero has no digit to weigh a vector, so it gets the lowest slot.
        is_zero = (slots.sum(dim=-1, keepdim=True) == 0).to(x.dtype)
        return torch.cat([slots[..., :1] + is_zero, slots[..., 1:]], dim=-1)

    def encode(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        weights = slots / (slots.sum(dim=-1, keepdim=True) * len(self.bases))
        return project(weights.flatten(2), self.vectors.flatten(1, 2))


class NaryDis(NaryDisLite):
    """Attention over the digits that are not zero, and then over the bases. `contrastive` weighs an extra loss."""

    tuning = Tuning("digits", (8, 16, 10))
    step_counters = ("steps",)
    steps: Tensor

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bases: Bases = BASES,
        digits: Digits = 12,
        contrastive: Share = 0.0,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, bases=bases, digits=digits, scaling=scaling)
        self.register_buffer("steps", torch.tensor(0))
        self.range = make_bins(stats, self.scaling, 1, "quantile")
        self.gains = nn.Parameter(torch.ones(stats.width, len(bases), digits + 1))
        self.query = normal_parameter(stats.width, dim)
        self.attention = relu_network([3 * dim, 80, 40]).append(linear_layer(40, 1))
        self.contrastive = contrastive
        self.projection = relu_network([dim, 64, 64]).append(linear_layer(64, 64)).requires_grad_(contrastive > 0)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"penalty": None}  # part of the last batch's graph, which cannot be copied

    def observe(self, x: Tensor, is_missing: Tensor) -> None:
        self.steps += 1

    def encode(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        temperature = (1 - 5e-5 * self.steps).clamp(min=0.1)
        weights = (slots * self.gains / temperature).masked_fill(slots == 0, -1e30).softmax(dim=-1)
        by_base = project(weights.flatten(1, 2), self.vectors.flatten(0, 1)).unflatten(1, self.gains.shape[:2])
        if self.training and self.contrastive:
            self.penalty = self.contrastive * self._contrast(by_base)
        fraction = self.range.fraction(self.scaling.warp(x))
        query = (fraction[..., None] * self.query)[:, :, None].expand_as(by_base)
        scores = self.attention(torch.cat([by_base, query, by_base * query], dim=-1))
        return (scores.softmax(dim=2) * by_base).sum(dim=2)

    def _contrast(self, by_base: Tensor) -> Tensor:
        """InfoNCE within each field: two bases' views of one row should match."""
        is_real = by_base.new_ones(len(by_base), dtype=torch.bool) if self.is_real is None else self.is_real
        by_base = by_base[:CONTRASTED_ROWS]
        is_real = is_real[:CONTRASTED_ROWS]
        two_bases = torch.rand(len(self.bases), device=by_base.device).argsort()[:2]
        views = functional.normalize(self.projection(by_base.index_select(2, two_bases)), dim=-1)
        similarity = views[:, :, 0].transpose(0, 1) @ views[:, :, -1].permute(1, 2, 0) / CONTRAST_TEMPERATURE
        matches = similarity.masked_fill(~is_real, -1e30).log_softmax(dim=-1).diagonal(dim1=1, dim2=2)
        return -matches.masked_fill(~is_real, 0).sum() / (self.width * is_real.sum()).clamp(min=1)
