"""Raw columns, taken from rows of any kind as Arrow arrays.

Spark's tasks, fitting and serving all read through here. `numbers.py` and `categories.py` then interpret the values.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from fieldwise.data.python_values import to_arrow
from fieldwise.errors import InputError, did_you_mean, listing

Rows = Any  # a pandas DataFrame, an Arrow table or batch, or a dict of columns
Column = Any  # an Arrow array, chunked or not

_BINARY_TESTS = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)


def column_names(rows: Rows) -> list[str]:
    """Return the columns' names as text, as a file would hold them. pandas also allows numbers as names."""
    return [str(key) for key in _column_keys(rows)]


def _column_keys(rows: Rows) -> list[Any]:
    """Return the keys by which `rows[key]` gives each column."""
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return list(rows.schema.names)
    if isinstance(rows, Mapping):
        return list(rows.keys())
    if hasattr(rows, "columns"):
        return list(rows.columns)
    raise InputError(
        f"Rows must be a pandas DataFrame, an Arrow table or a dict of columns, not {type(rows).__name__}."
    )


def require_columns(wanted: Iterable[str], present: Sequence[str], table_name: str) -> None:
    """Raise an error unless each wanted column is present exactly once. `table_name` is for the message."""
    occurrences = Counter(present)
    faulty_names = [name for name in wanted if occurrences[name] != 1]
    if not faulty_names:
        return
    first = faulty_names[0]
    if occurrences[first] > 1:
        raise InputError(f"Column {first!r} occurs {occurrences[first]} times in {table_name}. Keep one.")
    other_names = [str(name) for name in present if name not in wanted]
    hint = did_you_mean(first, other_names) if other_names else "Add it, with nulls where it is unknown."
    raise InputError(f"There is no column {listing(faulty_names)} in {table_name}. {hint}")


def take_columns(rows: Rows, names: Sequence[str]) -> dict[str, Column]:
    """Return the named columns as Arrow arrays of one length."""
    present = column_names(rows)
    require_columns(dict.fromkeys(names), present, "the rows")
    keys = dict(zip(present, _column_keys(rows), strict=True))
    columns = {name: to_arrow(rows[keys[name]], name) for name in names}
    for name, column in columns.items():
        first_length = len(columns[names[0]])
        if len(column) != first_length:
            raise InputError(f"Column {name!r} has {len(column)} values, but {names[0]!r} has {first_length}.")
    return columns


def value_type(column: Column) -> pa.DataType:
    """Return the type of a column's values, however they are encoded."""
    data_type = column.type
    if isinstance(data_type, pa.DictionaryType | pa.RunEndEncodedType):
        return data_type.value_type
    return data_type


def is_text_type(data_type: pa.DataType) -> bool:
    """Whether this is one of Arrow's three types for text."""
    return bool(
        pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type)
    )


def is_text(column: Column) -> bool:
    """Whether a column holds text, however it is encoded."""
    return is_text_type(value_type(column))


def is_opaque(column: Column) -> bool:
    """Whether a column holds lists, structs, bytes or UUIDs, which are neither numbers nor text."""
    data_type = value_type(column)
    if pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return True
    return any(is_binary(data_type) for is_binary in _BINARY_TESTS)


def decoded(column: Column) -> Column:
    """Return the same values in a layout that all of Arrow's functions accept."""
    data_type = column.type
    if isinstance(data_type, pa.DictionaryType):
        return _decoded_dictionary(column)
    if isinstance(data_type, pa.RunEndEncodedType):
        return decoded(pc.run_end_decode(column))
    if isinstance(data_type, pa.Decimal32Type | pa.Decimal64Type):
        return column.cast(pa.decimal128(data_type.precision, data_type.scale))
    if pa.types.is_string_view(data_type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(data_type):
        return column.cast(pa.large_binary())
    return column


def _decoded_dictionary(column: Column) -> Column:
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1:  # each chunk may have a dictionary of its own
            return pa.chunked_array([_decoded_dictionary(chunk) for chunk in column.chunks])
        column = column.combine_chunks()
    return decoded(column.dictionary).take(column.indices)


def refuse_values(name: str, column: Column, is_bad: Column, problem: str, remedy: str) -> NoReturn:
    """Raise an error that names the column, counts the values marked by `is_bad`, and shows the first of them."""
    count = pc.sum(is_bad).as_py()
    first_bad = column[pc.index(is_bad, True).as_py()].as_py()
    example = "an empty one" if first_bad is None else f"{first_bad!r:.80}"
    raise InputError(
        f"Column {name!r} has {count:,} of {len(column):,} values read that {problem}, such as {example}. {remedy}"
    )
