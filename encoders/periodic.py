"""Encoders that project sines and cosines of the value at learnt frequencies."""

import math

import torch
from torch import Tensor, nn

from encoders.base import NumericEncoder
from encoders.interface import Tuning
from encoders.ops.basis import mix_bases
from encoders.options import Positive, Size
from encoders.parameters import normal_parameter, uniform_parameter, zero_parameter
from encoders.scaling import Scalings
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics


class Periodic(NumericEncoder):
    """The cosine and the sine of each frequency, projected. After Gorishniy et al. (2022)."""

    tuning = Tuning("sigma", (0.1, 1.0, 10.0))
    is_smooth = True

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        frequencies: Size = 8,
        sigma: Positive = 0.01,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.frequencies = zero_parameter(stats.width, frequencies)
        nn.init.trunc_normal_(self.frequencies, std=sigma, a=-3 * sigma, b=3 * sigma)
        self.weight = uniform_parameter(stats.width, 2 * frequencies, dim, bound=(2 * frequencies) ** -0.5)
        self.bias = uniform_parameter(stats.width, dim, bound=(2 * frequencies) ** -0.5)

    def encode(self, x: Tensor) -> Tensor:
        # The cosines, and then the sines as cosines a quarter turn behind.
        phases = torch.cat([torch.full_like(self.frequencies, phase) for phase in (0, -math.pi / 2)], dim=1)
        return _waves(self.scaling(x), self.frequencies.repeat(1, 2), phases, self.weight) + self.bias


class Plr(Periodic):
    """Periodic, linear, ReLU."""

    tuning = Tuning("sigma", (0.5, 5.0, 0.01))

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        frequencies: Size = 16,
        sigma: Positive = 0.05,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, frequencies=frequencies, sigma=sigma, scaling=scaling)
        self.weight = normal_parameter(*self.weight.shape)
        self.bias = zero_parameter(*self.bias.shape)

    def encode(self, x: Tensor) -> Tensor:
        return super().encode(x).relu()


class Pbld(NumericEncoder):
    """Cosines with learnt phases, projected, and then the value itself. After RealMLP (Holzmüller et al. 2024)."""

    tuning = Tuning("sigma", (1.0, 10.0, 0.01))
    is_smooth = True
    default_scaling = "robust"
    learning_rate_factor = 0.1

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        frequencies: Size = 16,
        sigma: Positive = 0.1,
        scaling: Scalings = "robust",
    ) -> None:
        super().__init__(stats, dim, scaling)
        if dim < 2:
            raise InputError("`pbld` keeps one component for the value itself, so `dim` must be at least 2.")
        self.frequencies = normal_parameter(stats.width, frequencies, std=sigma)
        self.phases = uniform_parameter(stats.width, frequencies, bound=math.pi)
        self.weight = uniform_parameter(stats.width, frequencies, dim - 1, bound=frequencies**-0.5)
        self.bias = uniform_parameter(stats.width, dim - 1, bound=frequencies**-0.5)

    def encode(self, x: Tensor) -> Tensor:
        scaled = self.scaling(x)
        waves = _waves(scaled, self.frequencies, self.phases, self.weight) + self.bias
        return torch.cat([waves, scaled[..., None]], dim=-1)


def _waves(scaled: Tensor, frequencies: Tensor, phases: Tensor, weight: Tensor) -> Tensor:
    slopes = 2 * math.pi * frequencies
    return mix_bases(scaled, slopes, slopes, phases, weight, waves=True)
