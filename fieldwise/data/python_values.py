"""A Python sequence as an Arrow array, in which no value's meaning depends on its neighbours.

Left to itself, Arrow gives all values one type: beside a date, a time loses its hours, and beside 2.25, the decimal 1.5
becomes 1.50. Values of several types therefore become a union, which `typed_parts` takes apart again.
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

_NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_INT64 = range(-(2**63), 2**63)
_MAX_DECIMAL_DIGITS = 76


def to_arrow(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """One column of a DataFrame or a dict. Null stands for None, NaN, NaT and pandas' NA."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    _check_sequence(values, name)
    try:
        column = pa.array(values, from_pandas=True)
    except _NOT_CONVERTIBLE:
        return _convert_by_type(list(values), name)
    return column if _is_faithful(column.type, values) else _convert_by_type(list(values), name)


def is_mixed(column: pa.Array | pa.ChunkedArray) -> bool:
    return isinstance(column.type, pa.SparseUnionType)


def typed_parts(mixed: pa.Array | pa.ChunkedArray) -> list[tuple[pa.Array, NDArray[np.intp]]]:
    """The values of each type in a mixed column, with the numbers of their rows."""
    union = mixed.combine_chunks() if isinstance(mixed, pa.ChunkedArray) else mixed
    codes = np.frombuffer(union.buffers()[1] or b"", np.int8, len(union), union.offset)
    parts = []
    for index, code in enumerate(union.type.type_codes):
        rows = np.flatnonzero(codes == code)
        parts.append((union.field(index).take(rows), rows))
    return parts


def _check_sequence(values: Any, name: str) -> None:
    if type(values) is list:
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


def _is_faithful(inferred: pa.DataType, values: Any) -> bool:
    """Whether the type that Arrow inferred holds each value as it would hold it alone."""
    if pa.types.is_string(inferred):
        return True
    if isinstance(inferred.value_type if pa.types.is_dictionary(inferred) else inferred, pa.ExtensionType):
        return False  # pandas' own types, of which Arrow keeps only the inner numbers
    if str(getattr(values, "dtype", "object")) != "object":
        return True
    types = set(map(type, values)) - {type(None)}
    return types <= {int, float} or (len(types) == 1 and types != {Decimal})


def _convert_by_type(values: list[Any], name: str) -> pa.Array:
    groups: dict[tuple[type, int], list[Any]] = defaultdict(lambda: [None] * len(values))
    for row, given in enumerate(values):
        value = _simplify(given, name)
        scale = max(-int(value.as_tuple().exponent), 0) if isinstance(value, Decimal) else 0
        groups[type(value), scale][row] = value
    converted = [_convert_group(group, name) for group in groups.values()]
    parts = [part for part in converted if part.null_count < len(part)]
    if len(parts) < 2:
        return parts[0] if parts else pa.nulls(len(values))
    codes = np.argmax([part.is_valid().to_numpy(zero_copy_only=False) for part in parts], axis=0)
    return pa.UnionArray.from_sparse(pa.array(codes, pa.int8()), parts)


def _simplify(value: Any, name: str) -> Any:
    """The value in a form that Arrow takes. Text holds a number that is too long for Arrow exactly."""
    if isinstance(value, Enum):
        if not isinstance(value, str | int):
            raise InputError(
                f"Column {name!r} holds members of the Enum {type(value).__name__}. "
                "Pass their `.value` or their `.name`, whichever the train rows held."
            )
        value = value.value
    if type(value).__name__ == "Period":
        raise InputError(
            f"Column {name!r} holds pandas Periods, which CSV stores as text and Parquet as numbers. "
            'Pass what the train rows held: `.astype(str)` or `.astype("int64")`.'
        )
    if value is np.ma.masked:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else value.astype(f"{value.dtype.kind}8[us]")
    if type(value) is int and value not in _INT64:
        return str(value)
    if isinstance(value, Decimal):
        _, digits, exponent = value.as_tuple()
        if isinstance(exponent, str):  # NaN, or an infinity
            return float(value)
        return value if len(digits) + abs(exponent) <= _MAX_DECIMAL_DIGITS else str(value)
    return value


def _convert_group(values: list[Any], name: str) -> pa.Array:
    """Values of one type, or None. Objects that Arrow does not know count as their text, if they have one."""
    try:
        return pa.array(values, from_pandas=True)
    except _NOT_CONVERTIBLE:
        kind: Any = next(type(value) for value in values if value is not None)
    if issubclass(kind, str):
        raise InputError(f"Column {name!r} holds text that is no valid Unicode. Decode it with the right encoding.")
    if issubclass(kind, Collection) or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        raise InputError(f"Column {name!r} holds objects of the type {kind.__name__}. Convert them to numbers or text.")
    return pa.array([None if value is None else str(value) for value in values], pa.string())
