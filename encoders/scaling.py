"""From the centred inputs that shards hold to the scale that an encoder works on."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from encoders.ops.lookup import Bins, weighted_rows
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import INPUT_LIMIT, narrow
from fieldwise.data.name_patterns import per_field
from fieldwise.stats.statistics import Statistics

ScalingName = Literal["zscore", "raw", "minmax", "log1p", "rank", "robust"]
Scalings = ScalingName | dict[str, ScalingName]  # one for all fields, or by name or pattern

# Keeps products of inputs, as in a cross network, within float32.
SCALED_LIMIT = 1e4
RANK_QUANTILES = 101


class Scaling(nn.Module):
    """A scaling is `finish(warp(x))`: an increasing curve, then a straight line.

    Encoders that interpolate between edges need only the curve. They skip the line, and so keep the precision of
    centred values: in float32, a z-score cannot tell 0 from 1 if one row holds 9999999999.
    """

    shift: Tensor
    factor: Tensor
    limit: Tensor

    def __init__(self, stats: Statistics, scalings: Scalings, default: ScalingName = "zscore") -> None:
        super().__init__()
        by_pattern = {"*": scalings} if isinstance(scalings, str) else scalings
        by_field = per_field(by_pattern, stats.numeric, "scaling")
        fields = list(stats.numeric.values())
        names = [by_field.get(field.name, default) for field in fields]
        self.lines = np.array(list(map(_line, fields, names)))  # (fields, 2): each shift and factor, in float64
        self.register_buffer("shift", as_float32(self.lines[:, 0]))
        self.register_buffer("factor", as_float32(self.lines[:, 1]))
        self.register_buffer("limit", as_float32(list(map(_limit, fields, names))))
        self.curves = nn.ModuleList()
        for curve_name, curve in _CURVES.items():
            applies = [name == curve_name for name in names]
            if any(applies):
                self.curves.append(curve(fields, applies))

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.warp(x))

    def warp(self, x: Tensor) -> Tensor:
        for curve in self.curves:
            x = curve(x)
        return x

    def finish(self, warped: Tensor) -> Tensor:
        return torch.maximum(torch.minimum((warped + self.shift) * self.factor, self.limit), -self.limit)


def as_float32(values: Sequence[float] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.clip(values, -INPUT_LIMIT, INPUT_LIMIT).astype(np.float32))


def _line(field: NumericField, name: ScalingName) -> tuple[float, float]:
    """The shift and factor that follow the curve."""
    if name == "zscore":
        return field.center - field.mean, 1 / field.scale
    if name == "minmax" and field.varies:
        low, high = field.summary.values[[0, -1]]
        return field.center - low, 1 / max(high - low, 1e-30)
    if name == "raw":
        return field.center, 1.0
    return 0.0, 1.0


def _limit(field: NumericField, name: ScalingName) -> float:
    """The size at which scaled values are clipped."""
    if name == "raw":
        return max(SCALED_LIMIT, 10 * np.abs(field.summary.values).max(initial=0))
    return SCALED_LIMIT


class _Curve(nn.Module):
    """An increasing function, for the fields where `applies` is true."""

    applies: Tensor

    def __init__(self, applies: list[bool]) -> None:
        super().__init__()
        self.register_buffer("applies", torch.tensor(applies))

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(self.applies, self.bend_exactly(x), x)

    def bend_exactly(self, x: Tensor) -> Tensor:
        """In float64, so that torch and ONNX Runtime round to the same float32 and fall in the same bin."""
        return self.bend(x.double()).to(x.dtype)

    def bend(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class _SignedLog(_Curve):
    """sign(x) ln(1 + |x|) of the raw value."""

    center: Tensor

    def __init__(self, fields: list[NumericField], applies: list[bool]) -> None:
        super().__init__(applies)
        self.register_buffer("center", torch.tensor([field.center for field in fields], dtype=torch.float64))

    def bend(self, x: Tensor) -> Tensor:
        raw = x + self.center
        return raw.sign() * (raw.abs() + 1).log()


class Rank(_Curve):
    """The share of train rows below x. A run of tied quantiles gets the mean of their levels."""

    levels: Tensor

    def __init__(self, fields: list[NumericField], applies: list[bool], quantiles: int = RANK_QUANTILES) -> None:
        super().__init__(applies)
        grid = np.linspace(0, 1, quantiles)
        edges = []
        levels = np.full((len(fields), quantiles, 1), 0.5, np.float32)
        for column, field in enumerate(fields):
            at_levels = narrow(field.summary.quantiles(grid), field.center) if field.varies else np.zeros(len(grid))
            values, value_of_level = np.unique(at_levels, return_inverse=True)
            levels[column, : len(values), 0] = np.bincount(value_of_level, grid) / np.bincount(value_of_level)
            edges.append(np.asarray(values if len(values) > 1 else [-0.5, 0.5], np.float32))
        self.bins = Bins(edges, quantiles - 1)
        self.register_buffer("levels", torch.from_numpy(levels))

    def bend_exactly(self, x: Tensor) -> Tensor:
        return self.bins.interpolate(x, self.levels[..., 0])

    def bend(self, x: Tensor) -> Tensor:
        return weighted_rows(self.levels, *self.bins.locate(x))[..., 0]


class _Robust(_Curve):
    """Distance from the median in interquartile ranges, softly clipped to 3. After RealMLP (Holzmüller et al.)."""

    median: Tensor
    spread: Tensor

    def __init__(self, fields: list[NumericField], applies: list[bool]) -> None:
        super().__init__(applies)
        grid = np.linspace(0, 1, 5)
        low, q1, median, q3, high = np.transpose(
            [field.summary.quantiles(grid) - field.center if field.varies else grid - 0.5 for field in fields]
        )
        self.register_buffer("median", as_float32(median))
        self.register_buffer("spread", as_float32(np.where(q3 > q1, q3 - q1, (high - low) / 2).clip(1e-30)))

    def bend(self, x: Tensor) -> Tensor:
        scaled = ((x - self.median) / self.spread).clamp(-SCALED_LIMIT, SCALED_LIMIT)
        return scaled / (1 + scaled * scaled / 9).sqrt()


_CURVES = {"log1p": _SignedLog, "rank": Rank, "robust": _Robust}
