"""Hashes of rows that depend on their values alone: not on file format, column type, partitioning or machine."""

from collections.abc import Collection, Mapping, Sequence

import mmh3
import numpy as np
from numpy.typing import NDArray

from fieldwise.columns import Column, to_numbers, to_tokens

Hashes = NDArray[np.uint64]


def hash_rows(columns: Mapping[str, Column], names: Sequence[str], numeric: Collection[str] = ()) -> Hashes:
    """One hash a row. Columns in `numeric` count by value, and the others by token."""
    hashes = np.zeros(len(columns[names[0]]), np.uint64)
    for name in sorted(names):
        hashes = _mix(hashes ^ (_number_bits if name in numeric else hash_tokens)(columns[name], name))
    return hashes


def hash_tokens(column: Column, name: str) -> Hashes:
    """One hash a row; 0 where the value is missing."""
    tokens, places = to_tokens(column, name)
    digests = b"".join(map(mmh3.mmh3_x64_128_digest, tokens.cast("large_binary").to_pylist()))
    return np.frombuffer(digests, "<u8")[::2][places]


def to_unit(hashes: Hashes) -> NDArray[np.float64]:
    """Evenly spread over [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def _number_bits(column: Column, name: str) -> Hashes:
    numbers = to_numbers(column, name).astype(np.float64) + 0.0  # one zero, and below, one missing value
    numbers[~np.isfinite(numbers)] = np.inf
    return numbers.view(np.uint64)


def _mix(bits: Hashes) -> Hashes:
    """The SplitMix64 step."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
