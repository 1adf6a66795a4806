"""A B-spline over each field's range, after Shtoff et al. (2023), following NumEmbBench."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from encoders.binning import make_bins
from encoders.interface import Tuning
from encoders.options import Size
from encoders.parameters import normal_parameter
from encoders.scaling import Scalings
from encoders.tabular import TableEncoder
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics


class BSpline(TableEncoder):
    """The knots are evenly spaced, so a heavy tail squeezes most rows into one span; `scaling: rank` spreads them."""

    tuning = Tuning("bases", (128, 8, 64))
    is_smooth = True

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bases: Size = 32,
        degree: Annotated[int, Field(ge=0, le=7)] = 3,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling)
        if bases <= degree:
            raise InputError(f"A B-spline of degree {degree} needs more than {degree} `bases`, but has {bases}.")
        self.degree = degree
        self.spans = bases - degree
        self.range = make_bins(stats, self.scaling, 1, "quantile")
        self.vectors = normal_parameter(stats.width, bases, dim)

    def table(self) -> Tensor:
        return self.vectors

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        position = self.range.fraction(self.scaling.warp(x)) * self.spans
        span = position.floor().clamp(0, self.spans - 1)
        # De Boor's recurrence for the degree + 1 bases that are not zero. Knots are whole numbers, clipped to the ends.
        left = [position - (span - step).clamp(min=0) for step in range(self.degree)]
        right = [(span + 1 + step).clamp(max=self.spans) - position for step in range(self.degree)]
        bases = [torch.ones_like(position)]
        for order in range(self.degree):
            carried = torch.zeros_like(position)
            for index in range(order + 1):
                share = bases[index] / (right[index] + left[order - index])
                bases[index] = carried + right[index] * share
                carried = left[order - index] * share
            bases.append(carried)
        return span.long(), torch.stack(bases)[1:]
