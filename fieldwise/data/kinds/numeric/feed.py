"""A request's numeric columns as the graph's input."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Rows, take_columns
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import SHORT_FLOATS
from fieldwise.data.kinds.numeric.views import raw_numbers
from fieldwise.data.kinds.requests import Names, is_pandas, select_columns

_LISTS_OF_NUMBERS = pa.large_list(pa.float64())

Numbers = NDArray[np.float64]  # (rows, fields)


class NumericFeeder:
    def __init__(self, fields: Mapping[str, NumericField]) -> None:
        self._fields = fields
        self._names = tuple(fields)
        # The nth array holds the nth lookalike of every field, or NaN for a field that has fewer.
        by_field = [_lookalikes(field) for field in fields.values()]
        self._lookalikes = [np.array(row) for row in zip_longest(*by_field, fillvalue=np.nan)]

    def __call__(self, rows: Rows) -> Numbers:
        numbers = _convert_together(rows, self._names)
        if numbers is None:
            return self._convert_one_by_one(rows, self._names)
        for lookalikes in self._lookalikes:
            is_lookalike = numbers == lookalikes
            if is_lookalike.any():
                # Only the column's original type tells whether such a value is a sentinel.
                unclear = np.flatnonzero(is_lookalike.any(axis=0))
                unclear_names = tuple(self._names[index] for index in unclear)
                numbers = np.require(numbers, requirements="W")
                numbers[:, unclear] = self._convert_one_by_one(rows, unclear_names)
        return numbers

    def _convert_one_by_one(self, rows: Rows, names: Names) -> Numbers:
        columns = take_columns(rows, names)
        return np.array([raw_numbers(self._fields[name], columns[name]) for name in names], np.float64).T


def _lookalikes(field: NumericField) -> list[float]:
    values = []
    for float_type in SHORT_FLOATS:
        values += field.rule.missing.lookalikes(float_type)
    return values


def _convert_together(rows: Rows, names: Names) -> Numbers | None:
    """Return None unless every column is there, once, and holds nothing but numbers and nulls."""
    selected = select_columns(rows, names)
    try:
        if isinstance(selected, pa.Table | pa.RecordBatch):
            return _from_arrow(selected)
        if isinstance(selected, list) and isinstance(selected[0], list):
            return _from_lists(selected)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None  # Arrow refuses every value that it would have to interpret
    if isinstance(selected, list):
        return _from_arrays(selected)
    if is_pandas(selected):
        return _from_pandas(selected)
    return None


def _from_arrow(table: pa.Table | pa.RecordBatch) -> Numbers:
    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    parts = [np.empty((table.num_columns, 0))]
    for batch in batches:
        if len(batch):
            parts.append(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T)
    return np.concatenate(parts, axis=1).T


def _from_lists(columns: list[list[Any]]) -> Numbers:
    values = pa.array(columns, _LISTS_OF_NUMBERS).values.to_numpy(zero_copy_only=False)
    return values.reshape(len(columns), -1).T


def _from_arrays(columns: list[NDArray[Any]]) -> Numbers | None:
    stacked = np.array(columns)
    if stacked.dtype.kind not in "fiub":  # floats, integers, unsigned integers, booleans
        return None
    return stacked.T.astype(np.float64)


def _from_pandas(frame: Any) -> Numbers | None:
    dtypes = set(frame.dtypes.values)
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
        return None
    return frame.to_numpy(np.float64)
