"""Rows' raw values in forms that can be joined: a digest to find the rows that differ, and all values to say where.

Each function takes the fields that are compared, which may be fewer than the model has.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.audit.findings import Places, Tally, Values
from fieldwise.data.columns import Column, column_names
from fieldwise.data.hashing import hash_tokens
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.views import RAW, numeric_view, raw_numbers

_SEPARATOR = b"\xff"  # no UTF-8 text holds this byte


def _compared(stats: Statistics, fields: Collection[str]) -> list[str]:
    """In the model's order."""
    wanted = set(fields)
    return [name for name in stats.fields if name in wanted]


def _values(stats: Statistics, raw: Mapping[str, Column]) -> Iterator[Values]:
    """A number for each field; for a category, 52 bits of its hash. NaN is missing."""
    for name in _compared(stats, column_names(raw)):
        if name in stats.numeric:
            yield raw_numbers(stats[name], raw[name])
            continue
        tokens, places = stats.categorical[name].comparable(raw[name])
        hashes = hash_tokens(tokens, name)
        yield np.where(hashes == 0, np.nan, hashes >> np.uint64(12))[places]


def digest_rows(stats: Statistics, raw: Mapping[str, Column], rows: int) -> NDArray[np.int64]:
    """Equal for rows of equal values. Each step can be undone, so one field that differs always shows."""
    digests, bits = np.zeros(rows, np.uint64), np.empty(rows, np.float64)
    for values in _values(stats, raw):
        np.fmin(values, np.inf, out=bits, dtype=np.float64)  # one pattern for every NaN
        digests ^= bits.view(np.uint64)
        digests *= np.uint64(0x9E3779B97F4A7C15)
        digests.byteswap(inplace=True)  # or two flipped signs would cancel
    return digests.view(np.int64)


def pack_rows(stats: Statistics, raw: Mapping[str, Column]) -> Column:
    """A row's `_values` as float64, and then its categories' tokens, each after a separator."""
    rows = np.array(list(_values(stats, raw)), np.float64).T.copy()
    parts = [pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, pa.py_buffer(rows)]).cast(pa.binary())]
    for name in _compared(stats, column_names(raw)):
        if name in stats.categorical:
            tokens, places = stats.categorical[name].comparable(raw[name])
            parts.append(tokens.take(places).cast(pa.binary()))
    return pc.binary_join_element_wise(*parts, _SEPARATOR)


def compare_rows(
    tally: Tally, keys: Column, logged: Column, offline: Column, fields: Collection[str] | None = None
) -> None:
    """`logged` and `offline` are what `pack_rows` gave for the same keys. By default, they hold all fields."""
    stats = tally.stats
    names = stats.fields if fields is None else _compared(stats, fields)
    served, stored = _Unpacked(stats, names, logged), _Unpacked(stats, names, offline)

    def show_tokens(name: str, rows: Places) -> tuple[list[str], list[str]]:
        return served.tokens(name, rows), stored.tokens(name, rows)

    tally.compare(RAW, keys, stored.values, served.as_the_model_sees(), stored.as_the_model_sees(), show_tokens)


class _Unpacked:
    def __init__(self, stats: Statistics, names: list[str], packed: Column) -> None:
        self._stats = stats
        self._rows: list[bytes] = packed.to_pylist()
        self._number_bytes = 8 * len(names)
        self._categorical = [name for name in names if name in stats.categorical]
        numbers = np.frombuffer(b"".join(row[: self._number_bytes] for row in self._rows))
        self.values: dict[str, Values] = dict(zip(names, numbers.reshape(len(packed), -1).T.copy(), strict=True))

    def as_the_model_sees(self) -> dict[str, Values]:
        """With the sentinels missing."""
        numeric = self._stats.numeric
        return {
            name: numeric_view(numeric[name], RAW, values) if name in numeric else values
            for name, values in self.values.items()
        }

    def tokens(self, name: str, rows: Places) -> list[str]:
        index = 1 + self._categorical.index(name)
        return [self._rows[row][self._number_bytes :].split(_SEPARATOR)[index].decode() for row in rows]
