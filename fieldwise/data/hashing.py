"""Hashes of rows that depend on their values alone: not on file format, column type, partitioning or machine."""

from collections.abc import Callable, Mapping, Sequence

import mmh3
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.categories import to_tokens
from fieldwise.data.columns import Column, is_opaque, is_text
from fieldwise.data.numbers import read_numbers, to_numbers

Hashes = NDArray[np.uint64]

_FLOAT64_DIGITS = 53


def hash_rows(
    columns: Mapping[str, Column], names: Sequence[str], hash_column: Callable[[Column, str], Hashes]
) -> Hashes:
    """Combine the hashes of the named columns into one for each row. The order of the names does not matter."""
    hashes = np.zeros(len(columns[names[0]]), np.uint64)
    for name in sorted(names):
        hashes = _mix(hashes ^ hash_column(columns[name], name))
    return hashes


def hash_tokens(column: Column, name: str) -> Hashes:
    """Hash each value's text. A missing value has the hash 0."""
    tokens, indices = to_tokens(column, name)
    digests = b"".join(map(mmh3.mmh3_x64_128_digest, tokens.cast("large_binary").to_pylist()))
    first_halves = np.frombuffer(digests, "<u8")[::2]
    return first_halves[indices]


def hash_values(column: Column, name: str) -> Hashes:
    """Hash each value. A number has the same hash whether it is stored as a number or as text."""
    if is_opaque(column):
        return np.zeros(len(column), np.uint64)
    if pa.types.is_temporal(column.type):
        return hash_tokens(column, name)
    if not is_text(column):
        return _number_bits(to_numbers(column, name))

    tokens, indices = to_tokens(column, name)
    numbers, is_word = read_numbers(tokens)
    token_hashes = np.where(
        is_word.fill_null(False).to_numpy(zero_copy_only=False),
        hash_tokens(tokens, name),
        _number_bits(numbers.to_numpy(zero_copy_only=False)),
    )
    return token_hashes[indices]


def to_unit(hashes: Hashes) -> NDArray[np.float64]:
    """Spread hashes evenly over [0, 1)."""
    leading_bits = hashes >> np.uint64(64 - _FLOAT64_DIGITS)
    return leading_bits * 2.0**-_FLOAT64_DIGITS


def _number_bits(numbers: NDArray[np.floating]) -> Hashes:
    """Return each number's bits as a float64. All missing values get the same bits, and so do 0.0 and -0.0."""
    without_negative_zero = numbers.astype(np.float64) + 0.0
    return np.where(np.isfinite(numbers), without_negative_zero, np.inf).view(np.uint64)


def _mix(bits: Hashes) -> Hashes:
    """Scramble the bits with one step of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
