"""Read JSON Lines without Spark, but with the types that Spark gives their columns."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

import pyarrow as pa

from fieldwise.errors import InputError
from pipelines.sources.compression import open_decompressed

BATCH_ROWS = 1 << 12

JsonObject = dict[str, Any]


class _Integer(str):
    """A whole number, kept as it is written. In a column that also holds text, Spark keeps that spelling."""


class _Fraction(str):
    """Any other number, kept as it is written."""


_DECODER = json.JSONDecoder(parse_int=_Integer, parse_float=_Fraction, parse_constant=_Fraction)
# By the Python types of its values, a column gets the first of these types that holds them. Any other mixture is text.
_ARROW_TYPES: dict[frozenset[type], list[pa.DataType]] = {
    frozenset({bool}): [pa.bool_()],
    frozenset({_Integer}): [pa.int64(), pa.decimal128(38), pa.float64()],
    frozenset({_Fraction}): [pa.float64()],
    frozenset({_Integer, _Fraction}): [pa.float64()],
}


class JsonLines:
    """A reader for the files of one table.

    A column's type depends on all its values. So `read` gives batches of text, and `with_types` converts at the end.
    """

    def __init__(self) -> None:
        self._python_types: dict[str, set[type]] = defaultdict(set)  # of the values seen so far in each column

    @property
    def columns(self) -> list[str]:
        """The names of the columns seen so far."""
        return list(self._python_types)

    @property
    def nested_columns(self) -> dict[str, str]:
        """The columns that hold only lists or only objects, each with a remark that says which."""
        remarks = {}
        for name, python_types in self._python_types.items():
            if python_types == {list}:
                remarks[name] = "holds lists"
            elif python_types == {dict}:
                remarks[name] = "holds objects"
        return remarks

    def read(self, location: str) -> Iterator[pa.RecordBatch]:
        """Read one file. Each batch has the columns that its own lines have."""
        for records in batched(_read_objects(location), BATCH_ROWS):
            names = dict.fromkeys(name for record in records for name in record)
            columns = {}
            for name in names:
                values = [record.get(name) for record in records]
                python_types = set(map(type, values)) - {type(None)}
                self._python_types[name] |= python_types
                if python_types & {bool, list, dict}:  # all other values are text already
                    values = [_as_text(value) for value in values]
                columns[name] = pa.array(values, pa.string())
            yield pa.record_batch(columns)

    def with_types(self, rows: pa.Table) -> pa.Table:
        """Convert rows that `read` gave to the types that all values seen so far call for."""
        columns = {name: _with_type(rows[name], self._python_types.get(name, set())) for name in rows.column_names}
        return pa.table(columns)


def _read_objects(location: str) -> Iterator[JsonObject]:
    line_number = 0
    try:
        with open_decompressed(location) as stream:
            for line in io.TextIOWrapper(stream, "utf-8-sig", errors="replace"):
                line_number += 1
                yield from _parse_line(line)
    except InputError:  # it is a ValueError too, but has its own message
        raise
    except (ValueError, OSError, RecursionError) as error:
        raise InputError(
            f"Cannot read line {line_number} of {location} as JSON: {error}. Write one object a line."
        ) from None


def _parse_line(line: str) -> list[JsonObject]:
    """As in Spark, a line may be blank, one object, or a list of objects."""
    if not line.strip():
        return []
    parsed = _DECODER.decode(line)
    records = parsed if isinstance(parsed, list) else [parsed]
    for record in records:
        if not isinstance(record, dict):
            raise ValueError("it is no object")
    return records


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value)


def _with_type(text: pa.ChunkedArray, python_types: set[type]) -> pa.ChunkedArray:
    for arrow_type in _ARROW_TYPES.get(frozenset(python_types), ()):
        with suppress(pa.ArrowInvalid):
            return text.cast(arrow_type)
    return text
