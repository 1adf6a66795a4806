"""Which rows are positive."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column, to_choices, to_text

USUAL = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0, "no": 0.0, "yes": 1.0}


@dataclass(frozen=True)
class Label:
    """Both sides are listed, so that a third value is an error and never a negative."""

    name: str
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()

    @property
    def choices(self) -> dict[str, float]:
        given = to_text(pa.array([*self.negative, *self.positive], pa.string()), self.name).to_pylist()
        return {value.strip().lower(): float(n >= len(self.negative)) for n, value in enumerate(given)} or USUAL

    def read(self, columns: Mapping[str, Column]) -> NDArray[np.float32]:
        remedy = "List the label's values under `positive` and `negative`, or leave such rows out with `source.where`."
        return to_choices(columns[self.name], self.name, self.choices, remedy)
