"""Raw values to model inputs. This is the one arithmetic; the bundle's ONNX graph is its only other form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldwise.columns import Column, to_numbers
from fieldwise.vocabulary import Vocabulary

# Far enough below float32's limit that the difference of two inputs is finite.
INPUT_LIMIT = 1e37


@dataclass(frozen=True)
class MissingRule:
    """Which values of a field are missing besides null, NaN and the infinities, and what replaces them."""

    sentinels: tuple[float, ...] = ()
    fill: float | None = None

    def markers(self) -> list[float]:
        """The sentinels, also as a float32 column would hold them."""
        with np.errstate(over="ignore"):
            return sorted({*self.sentinels, *np.array(self.sentinels, np.float32).tolist()})

    def read(self, column: Column, name: str) -> NDArray[np.floating]:
        """The column's numbers, with a value that is not finite wherever one is missing."""
        return self.apply(to_numbers(column, name))

    def apply(self, numbers: NDArray[np.floating]) -> NDArray[np.floating]:
        if self.sentinels:
            numbers = np.where(np.isin(numbers, self.markers()), np.nan, numbers)
        if self.fill is not None:
            numbers = np.where(np.isfinite(numbers), numbers, np.float64(self.fill))
        return numbers


def narrow(values: NDArray[np.floating], center: float) -> NDArray[np.float32]:
    """Subtract in float64, and only then round to float32. A value that is not finite becomes NaN."""
    centred = np.subtract(values, center, dtype=np.float64)
    centred[np.isinf(centred)] = np.nan
    return centred.clip(-INPUT_LIMIT, INPUT_LIMIT, out=centred).astype(np.float32)


@dataclass(frozen=True)
class NumericRule:
    name: str
    center: float
    missing: MissingRule


@dataclass(frozen=True)
class Transform:
    """The part of the statistics that rows pass through, small enough to send to every Spark task."""

    numeric: Sequence[NumericRule]
    categorical: Sequence[Vocabulary]

    def inputs(self, columns: Mapping[str, Column], rows: int) -> NDArray[np.float32]:
        """(rows, numeric fields), laid out field by field."""
        inputs = np.empty((len(self.numeric), rows), np.float32)
        for place, rule in enumerate(self.numeric):
            inputs[place] = narrow(rule.missing.read(columns[rule.name], rule.name), rule.center)
        return inputs.T

    def ids(self, columns: Mapping[str, Column], rows: int) -> NDArray[np.int32]:
        """(rows, categorical fields), laid out field by field."""
        ids = np.empty((len(self.categorical), rows), np.int32)
        for place, vocabulary in enumerate(self.categorical):
            ids[place] = vocabulary.ids(columns[vocabulary.name])
        return ids.T
