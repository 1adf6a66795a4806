"""Rows' raw values in forms that can be joined: a digest to find the rows that differ, and all values to say where."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.columns import Column, to_numbers
from fieldwise.findings import Tally, Values
from fieldwise.hashing import hash_tokens
from fieldwise.statistics import Statistics
from fieldwise.views import RAW, numeric_view


def _values(stats: Statistics, raw: Mapping[str, Column]) -> Iterator[Values]:
    """A number for each field; for a category, 52 bits of its hash. NaN is missing."""
    for name in stats.numeric:
        yield to_numbers(raw[name], name)
    for name, vocabulary in stats.categorical.items():
        tokens, places = vocabulary.comparable(raw[name])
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
    rows = np.array(list(_values(stats, raw)), np.float64).T.copy()
    return pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, pa.py_buffer(rows)]).cast(pa.binary())


def compare_rows(tally: Tally, keys: Column, logged: Column, offline: Column) -> None:
    """`logged` and `offline` are what `pack_rows` gave for the same keys."""
    stats = tally.stats
    names = stats.fields
    given, served = (
        dict(zip(names, np.frombuffer(b"".join(own.to_pylist())).reshape(len(own), -1).T.copy(), strict=True))
        for own in (offline, logged)
    )
    expected, found = (
        own | {name: numeric_view(field, RAW, own[name]) for name, field in stats.numeric.items()}
        for own in (given, served)
    )
    tally.compare(RAW, keys, given, found, expected)
