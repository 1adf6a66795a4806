"""JSON Lines without Spark, but with the types that Spark gives their columns."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa

from fieldwise.errors import InputError
from pipelines.sources.csv_reader import open_bytes

BATCH_ROWS = 1 << 12


class _Integer(str):
    """As it is written, since a column that also holds text keeps it so."""


class _Fraction(str):
    pass


_DECODER = json.JSONDecoder(parse_int=_Integer, parse_float=_Fraction, parse_constant=_Fraction)
# For the kinds of value in a column, the first type that holds them. Any other mixture is text.
_TYPES: dict[frozenset[type], list[pa.DataType]] = {
    frozenset({bool}): [pa.bool_()],
    frozenset({_Integer}): [pa.int64(), pa.decimal128(38), pa.float64()],
    frozenset({_Fraction}): [pa.float64()],
    frozenset({_Integer, _Fraction}): [pa.float64()],
}
_NESTED: dict[frozenset[type], str] = {frozenset({list}): "holds lists", frozenset({dict}): "holds objects"}


@dataclass
class JsonLines:
    """A column's type depends on all its values, so batches are text, and `with_types` converts them at the end."""

    kinds: dict[str, set[type]] = field(default_factory=lambda: defaultdict(set))

    def read(self, location: str) -> Iterator[pa.RecordBatch]:
        records = _records(location)
        while batch := list(islice(records, BATCH_ROWS)):
            columns = {}
            for name in dict.fromkeys(name for record in batch for name in record):
                values = [record.get(name) for record in batch]
                kinds = set(map(type, values)) - {type(None)}
                self.kinds[name] |= kinds
                columns[name] = pa.array(map(_as_text, values) if kinds & {bool, list, dict} else values, pa.string())
            yield pa.record_batch(columns)

    def with_types(self, rows: pa.Table) -> pa.Table:
        return pa.table({name: _typed(rows[name], self.kinds.get(name, set())) for name in rows.column_names})

    @property
    def nested(self) -> dict[str, str]:
        """The columns that hold no single values, each with what it holds."""
        return {name: _NESTED[frozenset(kinds)] for name, kinds in self.kinds.items() if frozenset(kinds) in _NESTED}


def _records(location: str) -> Iterator[dict[str, Any]]:
    """As in Spark, a line may also be a list of objects."""
    number = 0
    try:
        with open_bytes(location) as stream:
            for line in io.TextIOWrapper(stream, "utf-8-sig", errors="replace"):
                number += 1
                parsed = _DECODER.decode(line) if line.strip() else []
                for record in parsed if isinstance(parsed, list) else [parsed]:
                    if not isinstance(record, dict):
                        raise ValueError("it is no object")
                    yield record
    except InputError:
        raise
    except (ValueError, OSError, RecursionError) as error:
        raise InputError(
            f"Cannot read line {number} of {location} as JSON: {error}. Write one object a line."
        ) from None


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _typed(text: pa.ChunkedArray, kinds: set[type]) -> pa.ChunkedArray:
    for kind in _TYPES.get(frozenset(kinds), ()):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return text
