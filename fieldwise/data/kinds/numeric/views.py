"""The forms in which a numeric field can leave preprocessing."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import narrow

RAW = "raw"  # the value itself, after the rule for missing values; only the audit of a serving log compares it
NUMERIC_VIEWS = {"input": pa.float32(), "z": pa.float32(), "bucket": pa.int32(), "missing": pa.bool_()}


def raw_numbers(field: NumericField, column: Column) -> NDArray[np.floating]:
    """Read a column as the numbers that `numeric_view` takes."""
    return field.rule.missing.raw_numbers(column, field.name)


def numeric_view(field: NumericField, view: str, raw: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return `RAW` or one of `NUMERIC_VIEWS` as floats, with NaN where the view is missing."""
    values = field.rule.missing.apply(raw)
    if view == "missing":
        return (~np.isfinite(values)).astype(np.float32)
    if view == RAW:
        return np.where(np.isfinite(values), values, np.nan)
    if view == "bucket":
        inner_edges = field.bucket_edges[1:-1]
        return np.where(np.isfinite(values), np.searchsorted(inner_edges, values), np.nan)
    inputs = narrow(values, field.center)
    if view == "input":
        return inputs
    return field.standardize(inputs)
