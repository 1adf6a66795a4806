"""The raw values of rows, in two forms that Spark can join by key.

A digest is one number for each row, and finds the rows that differ. A packed row holds all the values, and finds the
fields that differ. Both cover only the fields that they are given, which may be fewer than the model has.

A numeric field is compared as a number, and a field of any other kind as the token that its kind makes of it.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.audit.agreement import Values
from fieldwise.audit.tally import RowNumbers, Tally, ViewValues
from fieldwise.data.categories import Tokens
from fieldwise.data.columns import Column, column_names
from fieldwise.data.hashing import hash_tokens
from fieldwise.data.kinds.numeric.views import RAW, numeric_view, raw_numbers
from fieldwise.stats.statistics import Statistics

BYTES_PER_FIELD = 8  # a float64

_SEPARATOR = b"\xff"  # no UTF-8 text holds this byte
_DROPPED_HASH_BITS = np.uint64(12)  # a float64 holds the other 52 exactly
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def digest_rows(stats: Statistics, raw: Mapping[str, Column], rows: int) -> NDArray[np.int64]:
    """Return a number for each row, which is equal for rows of equal values.

    Each step of the mixing can be undone, so rows that differ in exactly one field never have the same digest.
    """
    digests = np.zeros(rows, np.uint64)
    canonical = np.empty(rows, np.float64)
    for values in _as_numbers(stats, raw):
        np.fmin(values, np.inf, out=canonical, dtype=np.float64)  # gives every NaN the same bits
        digests ^= canonical.view(np.uint64)
        digests *= _ODD_MULTIPLIER
        digests.byteswap(inplace=True)  # otherwise, flipped signs in two fields would cancel
    return digests.view(np.int64)


def pack_rows(stats: Statistics, raw: Mapping[str, Column]) -> Column:
    """Return each row as bytes: a float64 for every field, and then each token after a separator."""
    numbers = np.array(list(_as_numbers(stats, raw)), np.float64).T.copy()
    row_type = pa.binary(numbers[0].nbytes)
    parts = [pa.Array.from_buffers(row_type, len(numbers), [None, pa.py_buffer(numbers)]).cast(pa.binary())]
    for name in _in_model_order(stats, column_names(raw)):
        if name not in stats.numeric:
            tokens, indices = _as_tokens(stats, name, raw[name])
            parts.append(tokens.take(indices).cast(pa.binary()))
    return pc.binary_join_element_wise(*parts, _SEPARATOR)


def compare_rows(
    tally: Tally, keys: Column, logged: Column, offline: Column, fields: Collection[str] | None = None
) -> None:
    """Count the raw values that differ between packed rows of the same keys. By default, the rows hold all fields."""
    stats = tally.stats
    names = stats.fields if fields is None else _in_model_order(stats, fields)
    logged_rows = _UnpackedRows(stats, names, logged)
    offline_rows = _UnpackedRows(stats, names, offline)

    def tokens_of(name: str, rows: RowNumbers) -> tuple[list[str], list[str]]:
        return logged_rows.tokens(name, rows), offline_rows.tokens(name, rows)

    values = ViewValues(
        view=RAW,
        raw=offline_rows.numbers,
        logged=logged_rows.without_sentinels(),
        expected=offline_rows.without_sentinels(),
    )
    tally.compare(values, keys, tokens_of)


def _in_model_order(stats: Statistics, fields: Collection[str]) -> list[str]:
    wanted = set(fields)
    return [name for name in stats.fields if name in wanted]


def _as_tokens(stats: Statistics, name: str, column: Column) -> Tokens:
    return stats.kind_of(name).comparable(stats.fitted[name], column)


def _as_numbers(stats: Statistics, raw: Mapping[str, Column]) -> Iterator[Values]:
    """Yield each field's column as numbers, with NaN for missing. A token becomes its hash."""
    for name in _in_model_order(stats, column_names(raw)):
        if name in stats.numeric:
            yield raw_numbers(stats[name], raw[name])
        else:
            tokens, indices = _as_tokens(stats, name, raw[name])
            hashes = hash_tokens(tokens, name)
            yield np.where(hashes == 0, np.nan, hashes >> _DROPPED_HASH_BITS)[indices]


class _UnpackedRows:
    """Reads what `pack_rows` wrote."""

    def __init__(self, stats: Statistics, names: list[str], packed: Column) -> None:
        self._stats = stats
        self._rows: list[bytes] = packed.to_pylist()
        self._tokens_start = BYTES_PER_FIELD * len(names)
        self._with_tokens = [name for name in names if name not in stats.numeric]
        flat = np.frombuffer(b"".join(row[: self._tokens_start] for row in self._rows))
        by_field = flat.reshape(len(packed), -1).T.copy()
        self.numbers: dict[str, Values] = dict(zip(names, by_field, strict=True))

    def without_sentinels(self) -> dict[str, Values]:
        """Return the numbers as the model sees them, where a sentinel is missing."""
        numeric = self._stats.numeric
        return {
            name: numeric_view(numeric[name], RAW, values) if name in numeric else values
            for name, values in self.numbers.items()
        }

    def tokens(self, name: str, rows: RowNumbers) -> list[str]:
        index = self._with_tokens.index(name)
        start = self._tokens_start + len(_SEPARATOR)
        return [self._rows[row][start:].split(_SEPARATOR)[index].decode() for row in rows]
