"""Raw values to model inputs. This is the one arithmetic; the bundle's ONNX graph is its only other form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column, numbers_by_type, to_numbers, value_type
from fieldwise.data.python_values import is_mixed, typed_parts
from fieldwise.serving.spellings import VocabularySpellings
from fieldwise.stats.vocabulary import Vocabulary

# Far enough below float32's limit that the difference of two inputs is finite.
INPUT_LIMIT = 1e37
SHORT_FLOATS = (pa.float32(), pa.float16())


@dataclass(frozen=True)
class MissingRule:
    """Which values of a field are missing besides null, NaN and the infinities, and what replaces them.

    A sentinel is compared in the column's own type. Float32 holds 99999999 as 100000000, which is therefore missing in
    a float32 column and a real value among integers. What was missing in training stays so in any type.
    """

    sentinels: tuple[float, ...] = ()
    fill: float | None = None
    rounded: tuple[float, ...] = ()  # what the train column's type made of the sentinels

    def markers(self) -> list[float]:
        """The values that are missing in a column of any type."""
        # -999.9000244140625 can only be a sentinel that once passed through float32.
        fractions = [value for value in self._round(pa.float32()) if not value.is_integer()]
        return sorted({*self.sentinels, *self.rounded, *fractions})

    def lookalikes(self, kind: pa.DataType) -> list[float]:
        """The further values that are missing in a column of this type."""
        if not self.sentinels or kind not in SHORT_FLOATS:
            return []
        return sorted(set(self._round(kind)) - set(self.markers()))

    def lookalikes_in(self, column: Column) -> list[float]:
        parts = [part for part, _ in typed_parts(column)] if is_mixed(column) else [column]
        return [value for part in parts for value in self.lookalikes(value_type(part))]

    def with_rounded(self, values: Iterable[float]) -> Self:
        return replace(self, rounded=tuple(sorted(set(values))))

    def _round(self, kind: pa.DataType) -> list[float]:
        """Without the sentinels that are too large or too small for that type."""
        with np.errstate(over="ignore"):
            values = np.array(self.sentinels, f"float{kind.bit_width}")
        return list(values[np.isfinite(values) & (values != 0)].tolist())

    def read(self, column: Column, name: str) -> NDArray[np.floating]:
        """The column's numbers, with a value that is not finite wherever one is missing."""
        return self.apply(self.raw_numbers(column, name))

    def raw_numbers(self, column: Column, name: str) -> NDArray[np.floating]:
        """The column's numbers, with a sentinel in place of what only this column's type takes for one."""
        if is_mixed(column):
            return numbers_by_type(column, lambda part: self.raw_numbers(part, name))
        numbers = to_numbers(column, name)
        for value in self.lookalikes(value_type(column)):
            nearest = np.abs(np.subtract(self.sentinels, value)).argmin()
            numbers = np.where(numbers == value, np.float64(self.sentinels[nearest]), numbers)
        return numbers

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

    @cached_property
    def lookalikes(self) -> list[NDArray[np.float64]]:
        """The values whose meaning depends on their type, as rows of one for each numeric field, padded with NaN."""
        by_field = [
            [value for kind in SHORT_FLOATS for value in rule.missing.lookalikes(kind)] for rule in self.numeric
        ]
        return [np.array(row) for row in zip_longest(*by_field, fillvalue=np.nan)]

    @cached_property
    def respelt_text(self) -> dict[int, VocabularySpellings]:
        """By their index, the categorical fields in which text may stand for a token that is spelt in another way."""
        return {
            index: field.spellings
            for index, field in enumerate(self.categorical)
            if isinstance(field.spellings, VocabularySpellings) and field.spellings.respells_text
        }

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
