"""From a numeric field's raw values to model inputs. `graph.py` has the only other form of this arithmetic."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column, value_type
from fieldwise.data.numbers import numbers_by_type, to_numbers
from fieldwise.data.python_values import is_mixed, typed_parts

# Far enough below float32's limit that the difference of two inputs is finite.
INPUT_LIMIT = 1e37
SHORT_FLOATS = (pa.float32(), pa.float16())


@dataclass(frozen=True)
class MissingRule:
    """Which values of a field are missing besides null, NaN and the infinities, and what replaces them.

    A sentinel is compared in the column's type. Float32 holds 99999999 as 100000000, which is therefore missing in a
    float32 column but a real value in a column of integers. Such a value is called a lookalike. A lookalike that was
    missing in training stays missing in a column of any type.
    """

    sentinels: tuple[float, ...] = ()
    fill: float | None = None
    rounded: tuple[float, ...] = ()  # the lookalikes of the train column's type

    def markers(self) -> list[float]:
        """Return the values that are missing in a column of any type."""
        # A value such as -999.9000244140625 can only be a sentinel that once passed through float32.
        fractions = [value for value in self._sentinels_as(pa.float32()) if not value.is_integer()]
        return sorted({*self.sentinels, *self.rounded, *fractions})

    def lookalikes(self, column_type: pa.DataType) -> list[float]:
        """Return the further values that are missing in a column of this type."""
        if not self.sentinels or column_type not in SHORT_FLOATS:
            return []
        return sorted(set(self._sentinels_as(column_type)) - set(self.markers()))

    def lookalikes_in(self, column: Column) -> list[float]:
        """Return the lookalikes of every type that the column holds."""
        if not is_mixed(column):
            return self.lookalikes(value_type(column))
        lookalikes = []
        for part, _ in typed_parts(column):
            lookalikes += self.lookalikes(value_type(part))
        return lookalikes

    def with_rounded(self, values: Iterable[float]) -> Self:
        return replace(self, rounded=tuple(sorted(set(values))))

    def as_configured(self) -> Self:
        """Return the rule without what the fit added to it."""
        return self.with_rounded(())

    def _sentinels_as(self, float_type: pa.DataType) -> list[float]:
        """Round the sentinels to a type, and leave out those that are too large or too small for it."""
        with np.errstate(over="ignore"):
            values = np.array(self.sentinels, f"float{float_type.bit_width}")
        return list(values[np.isfinite(values) & (values != 0)].tolist())

    def read(self, column: Column, name: str) -> NDArray[np.floating]:
        """Return the column's numbers, with a value that is not finite wherever one is missing."""
        return self.apply(self.raw_numbers(column, name))

    def raw_numbers(self, column: Column, name: str) -> NDArray[np.floating]:
        """Return the column's numbers, with each lookalike turned back into its sentinel."""
        if is_mixed(column):
            return numbers_by_type(column, lambda part: self.raw_numbers(part, name))
        numbers = to_numbers(column, name)
        for lookalike in self.lookalikes(value_type(column)):
            nearest = np.abs(np.subtract(self.sentinels, lookalike)).argmin()
            numbers = np.where(numbers == lookalike, np.float64(self.sentinels[nearest]), numbers)
        return numbers

    def apply(self, numbers: NDArray[np.floating]) -> NDArray[np.floating]:
        """Replace the markers with NaN, and then all that is missing with `fill`, if that is set."""
        if self.sentinels:
            numbers = np.where(np.isin(numbers, self.markers()), np.nan, numbers)
        if self.fill is not None:
            numbers = np.where(np.isfinite(numbers), numbers, np.float64(self.fill))
        return numbers


def narrow(values: NDArray[np.floating], center: float) -> NDArray[np.float32]:
    """Subtract the centre in float64, and only then round to float32. A value that is not finite becomes NaN."""
    centred = np.subtract(values, center, dtype=np.float64)
    centred[np.isinf(centred)] = np.nan
    return centred.clip(-INPUT_LIMIT, INPUT_LIMIT, out=centred).astype(np.float32)


@dataclass(frozen=True)
class NumericRule:
    """A numeric field's model input is its value minus `center`, or NaN where the value is missing."""

    name: str
    center: float
    missing: MissingRule

    @property
    def width(self) -> int:
        return 1

    def transform(self, column: Column) -> NDArray[np.float32]:
        return narrow(self.missing.read(column, self.name), self.center)
