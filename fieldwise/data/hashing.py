"""Hashes of rows that depend on their values alone: not on file format, column type, partitioning or machine."""

from collections.abc import Callable, Mapping, Sequence

import mmh3
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column, is_opaque, is_text, read_numbers, to_numbers, to_tokens

Hashes = NDArray[np.uint64]


def hash_rows(
    columns: Mapping[str, Column], names: Sequence[str], hash_column: Callable[[Column, str], Hashes]
) -> Hashes:
    """One hash a row, whatever the order of the columns."""
    hashes = np.zeros(len(columns[names[0]]), np.uint64)
    for name in sorted(names):
        hashes = _mix(hashes ^ hash_column(columns[name], name))
    return hashes


def hash_tokens(column: Column, name: str) -> Hashes:
    """One hash a row; 0 where the value is missing."""
    tokens, places = to_tokens(column, name)
    digests = b"".join(map(mmh3.mmh3_x64_128_digest, tokens.cast("large_binary").to_pylist()))
    return np.frombuffer(digests, "<u8")[::2][places]


def hash_values(column: Column, name: str) -> Hashes:
    """Like `hash_tokens`, but a number counts by its value, be it stored as a number or as text."""
    if is_opaque(column):
        return np.zeros(len(column), np.uint64)
    if pa.types.is_temporal(column.type):
        return hash_tokens(column, name)
    if not is_text(column):
        return _bits(to_numbers(column, name))
    tokens, places = to_tokens(column, name)
    numbers, is_word = read_numbers(tokens)
    words = is_word.fill_null(False).to_numpy(zero_copy_only=False)
    return np.where(words, hash_tokens(tokens, name), _bits(numbers.to_numpy(zero_copy_only=False)))[places]


def to_unit(hashes: Hashes) -> NDArray[np.float64]:
    """Evenly spread over [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def _bits(numbers: NDArray[np.floating]) -> Hashes:
    """With one zero, and one missing value."""
    return np.where(np.isfinite(numbers), numbers.astype(np.float64) + 0.0, np.inf).view(np.uint64)


def _mix(bits: Hashes) -> Hashes:
    """The SplitMix64 step."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
