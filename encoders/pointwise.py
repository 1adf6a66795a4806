"""Encoders that project the scaled value itself."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from encoders.base import NumericEncoder
from encoders.interface import Keys
from encoders.ops.kernels.plain import project
from encoders.options import Size
from encoders.parameters import normal_parameter, relu_network, uniform_parameter
from encoders.scaling import RANK_QUANTILES, Rank, Scalings
from fieldwise.stats.statistics import Statistics


class FieldVector(NumericEncoder):
    """The value times one vector a field."""

    def __init__(self, stats: Statistics, dim: int, *, scaling: Scalings = "zscore") -> None:
        super().__init__(stats, dim, scaling)
        self.weight = normal_parameter(stats.width, dim)

    def encode(self, x: Tensor) -> Tensor:
        return self.scaling(x)[..., None] * self.weight


class Linear(NumericEncoder):
    """The value times one vector a field, plus a bias."""

    def __init__(self, stats: Statistics, dim: int, *, scaling: Scalings = "zscore") -> None:
        super().__init__(stats, dim, scaling)
        self.weight = uniform_parameter(stats.width, dim, bound=dim**-0.5)
        self.bias = uniform_parameter(stats.width, dim, bound=dim**-0.5)

    def encode(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.scaling(x)[..., None], self.weight)


class LinearRelu(Linear):
    """`Linear`, through a ReLU."""

    def encode(self, x: Tensor) -> Tensor:
        return super().encode(x).relu()


class Power(NumericEncoder):
    """The value's rank among the train rows, its square and its root, projected. After Covington et al. (2016)."""

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        quantiles: Annotated[Size, Field(ge=2)] = RANK_QUANTILES,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling)  # no scaling changes a rank
        self.rank = Rank(list(stats.numeric.values()), [True] * stats.width, quantiles)
        self.weight = uniform_parameter(stats.width, 3, dim, bound=3**-0.5)
        self.bias = uniform_parameter(stats.width, dim, bound=3**-0.5)

    def encode(self, x: Tensor) -> Tensor:
        rank = self.rank.bend(x)
        powers = torch.stack([rank, rank * rank, rank.sqrt()], dim=-1)
        return project(powers, self.weight) + self.bias


class DlrmBottom(NumericEncoder):
    """All fields through one network to a single vector, (batch, 1, dim), as in DLRM."""

    pools_fields = True

    def __init__(
        self, stats: Statistics, dim: int, *, hidden: tuple[Size, ...] = (64, 64, 64), scaling: Scalings = "zscore"
    ) -> None:
        super().__init__(stats, dim, scaling)
        self.outputs = 1
        self.network = relu_network([stats.width, *hidden, dim])

    def encode(self, x: Tensor) -> Tensor:
        return self.network(self.scaling(x))[:, None]

    def add_missing(self, encoded: Tensor, missing_mask: Tensor) -> Tensor:
        assert self.missing is not None
        return encoded + (missing_mask @ self.missing)[:, None]

    def field_axes(self, keys: Keys) -> dict[str, list[list[Keys]]]:
        return super().field_axes(keys) | {"network.0.weight": [[], [keys]]}
