"""Convert a Python sequence to an Arrow array, so that no value's meaning depends on its neighbours.

Left to itself, Arrow gives all values one type: beside a date, a time loses its hours, and beside 2.25, the decimal 1.5
becomes 1.50. Values of several types therefore become a mixed column, which is an Arrow union. `typed_parts` takes it
apart again.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.errors import InputError

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_INT64_RANGE = range(-(2**63), 2**63)
_MAX_DECIMAL_DIGITS = 76  # of Arrow's widest decimal type


def to_arrow(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """Convert one column of a DataFrame or a dict. None, NaN, NaT and pandas' NA all become null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    _check_sequence(values, name)
    try:
        column = pa.array(values, from_pandas=True)
    except _CONVERSION_ERRORS:
        return _convert_by_type(list(values), name)
    if _keeps_each_value(column.type, values):
        return column
    return _convert_by_type(list(values), name)


def is_mixed(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column holds values of several types."""
    return isinstance(column.type, pa.SparseUnionType)


def typed_parts(mixed: pa.Array | pa.ChunkedArray) -> list[tuple[pa.Array, NDArray[np.intp]]]:
    """Return the values of each type in a mixed column, with the indices of their rows."""
    union = mixed.combine_chunks() if isinstance(mixed, pa.ChunkedArray) else mixed
    code_buffer = union.buffers()[1] or b""
    type_code_of_row = np.frombuffer(code_buffer, np.int8, count=len(union), offset=union.offset)
    parts = []
    for index, type_code in enumerate(union.type.type_codes):
        row_indices = np.flatnonzero(type_code_of_row == type_code)
        parts.append((union.field(index).take(row_indices), row_indices))
    return parts


def _check_sequence(values: Any, name: str) -> None:
    if type(values) is list:  # the usual case in a service, where the checks below would add to the latency
        return
    if isinstance(values, Mapping):
        raise InputError(
            f"Column {name!r} is a dict, but must be a sequence with one value a row. "
            'From pandas, pass the DataFrame itself, or its `to_dict("list")`.'
        )
    if isinstance(values, Set):
        raise InputError(f"Column {name!r} is a set, whose values have no order. Pass a list with one value a row.")
    is_one_value = isinstance(values, str | bytes | bytearray) or not hasattr(values, "__len__")
    if is_one_value or getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {name!r} must be a sequence with one value a row, such as [{values!r:.40}].")


def _keeps_each_value(inferred: pa.DataType, values: Any) -> bool:
    """Whether the type that Arrow inferred for all the values holds each one as it would hold it alone."""
    if pa.types.is_string(inferred):
        return True
    value_type = inferred.value_type if pa.types.is_dictionary(inferred) else inferred
    if isinstance(value_type, pa.ExtensionType):
        return False  # pandas' own types, of which Arrow keeps only the inner numbers
    holds_python_objects = str(getattr(values, "dtype", "object")) == "object"
    if not holds_python_objects:
        return True
    python_types = set(map(type, values)) - {type(None)}
    if python_types <= {int, float}:
        return True
    return len(python_types) == 1 and Decimal not in python_types


def _convert_by_type(values: list[Any], name: str) -> pa.Array:
    """Convert the values of each type separately. Decimals of different scales count as different types."""
    # Each group is as long as the column, with None in the rows of the other groups.
    groups: dict[tuple[type, int], list[Any]] = defaultdict(lambda: [None] * len(values))
    for row, raw_value in enumerate(values):
        value = _simplify(raw_value, name)
        scale = _decimal_scale(value) if isinstance(value, Decimal) else 0
        groups[type(value), scale][row] = value
    arrays = [_convert_group(group, name) for group in groups.values()]
    parts = [array for array in arrays if array.null_count < len(array)]
    if not parts:
        return pa.nulls(len(values))
    if len(parts) == 1:
        return parts[0]
    is_valid_by_part = [part.is_valid().to_numpy(zero_copy_only=False) for part in parts]
    part_of_row = np.argmax(is_valid_by_part, axis=0)
    return pa.UnionArray.from_sparse(pa.array(part_of_row, pa.int8()), parts)


def _decimal_scale(value: Decimal) -> int:
    """Return the number of digits after the decimal point."""
    return max(-int(value.as_tuple().exponent), 0)


def _simplify(value: Any, name: str) -> Any:
    """Return the value in a form that Arrow accepts. A number that is too long for Arrow is kept exactly, as text."""
    if isinstance(value, Enum):
        if not isinstance(value, str | int):
            raise InputError(
                f"Column {name!r} holds members of the Enum {type(value).__name__}. "
                "Pass their `.value` or their `.name`, whichever the train rows held."
            )
        value = value.value
    if type(value).__name__ == "Period":  # by name, since pandas need not be installed
        raise InputError(
            f"Column {name!r} holds pandas Periods, which CSV stores as text and Parquet as numbers. "
            'Pass what the train rows held: `.astype(str)` or `.astype("int64")`.'
        )
    if value is np.ma.masked:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        in_microseconds = f"{value.dtype.kind}8[us]"
        return None if np.isnat(value) else value.astype(in_microseconds)
    if type(value) is int and value not in _INT64_RANGE:
        return str(value)
    if isinstance(value, Decimal):
        return _simplify_decimal(value)
    return value


def _simplify_decimal(value: Decimal) -> Decimal | float | str:
    _, digits, exponent = value.as_tuple()
    if isinstance(exponent, str):  # NaN, or an infinity
        return float(value)
    if len(digits) + abs(exponent) > _MAX_DECIMAL_DIGITS:
        return str(value)
    return value


def _convert_group(values: list[Any], name: str) -> pa.Array:
    """Convert values that are all of one type, or None. Objects that Arrow does not know become their text."""
    try:
        return pa.array(values, from_pandas=True)
    except _CONVERSION_ERRORS:
        python_type: Any = next(type(value) for value in values if value is not None)
    if issubclass(python_type, str):
        raise InputError(f"Column {name!r} holds text that is no valid Unicode. Decode it with the right encoding.")
    # The default text of an object is its address, which is different in every process.
    has_default_text = python_type.__str__ is object.__str__ and python_type.__repr__ is object.__repr__
    if issubclass(python_type, Collection) or has_default_text:
        raise InputError(
            f"Column {name!r} holds objects of the type {python_type.__name__}. Convert them to numbers or text."
        )
    return pa.array([None if value is None else str(value) for value in values], pa.string())
