"""Read a raw column of any type as numbers. A missing value becomes NaN, and anything else that is no number fails."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.columns import Column, decoded, is_opaque, is_text, refuse_values
from fieldwise.data.python_values import is_mixed, typed_parts
from fieldwise.errors import InputError

# In a column of numbers, these words can only mean that the value is missing. They are compared in lower case.
NO_NUMBER = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "\\n")
MAX_WEIGHT = 1e30

_NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"
# A float64 holds every integer below 2**53 exactly, and every power of ten up to 10**22.
_EXACT_INTEGER_LIMIT = 2**53
_MAX_EXACT_POWER_OF_TEN = 22


def to_numbers(column: Column, name: str) -> NDArray[np.floating]:
    """Return the values as float64, with NaN for null. A float32 column stays float32."""
    if is_mixed(column):
        return numbers_by_type(column, lambda part: to_numbers(part, name))
    column = decoded(column)
    data_type = column.type
    if data_type in (pa.float32(), pa.float64()):
        return column.to_numpy(zero_copy_only=False)
    if is_text(column):
        return _parse_numbers(column, name).to_numpy(zero_copy_only=False)
    if pa.types.is_duration(data_type):
        raise InputError(
            f"Column {name!r} holds durations, not numbers. Convert them to one unit, such as seconds, "
            "alike for training and serving, or take the column out of `numeric`."
        )
    if pa.types.is_temporal(data_type) or is_opaque(column):
        raise InputError(f"Column {name!r} holds {data_type}, not numbers. Convert it, or take it out of `numeric`.")
    if pa.types.is_decimal(data_type):
        return _nearest_floats(column)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers_by_type(mixed: Column, read: Callable[[Column], NDArray[np.floating]]) -> NDArray[np.float64]:
    """Apply `read` to the values of each type in a mixed column, and put the results back in the rows' order."""
    numbers = np.empty(len(mixed))
    for part, row_indices in typed_parts(mixed):
        numbers[row_indices] = read(part)
    return numbers


def read_numbers(text: Column) -> tuple[Column, Column]:
    """Parse text leniently, and return the numbers and a mask of the values that are not numbers.

    Outer spaces are ignored, "true" is 1 and "false" is 0. A word of `NO_NUMBER` gives null in both results.
    """
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    words = pc.if_else(pc.is_in(words, pa.array(NO_NUMBER)), None, words)
    words = pc.if_else(pc.equal(words, "true"), "1", words)
    words = pc.if_else(pc.equal(words, "false"), "0", words)
    is_readable = pc.match_substring_regex(words, _NUMBER)
    numbers = pc.if_else(is_readable, words, None).cast(pa.float64())
    # A hex id such as 68e1234 parses, but as infinity, which would then count as missing.
    has_overflowed = pc.and_(pc.is_inf(numbers), pc.invert(pc.match_substring(words, "inf")))
    return numbers, pc.or_kleene(pc.invert(is_readable), has_overflowed)


def to_weights(column: Column, name: str) -> NDArray[np.float32]:
    """Return the rows' weights. A weight that is missing, negative or infinite is an error."""
    weights = to_numbers(column, name)
    is_weight = (weights >= 0) & (weights <= MAX_WEIGHT)
    if not is_weight.all():
        refuse_values(name, column, pa.array(~is_weight), "are no weights", "A weight is a finite number, 0 or more.")
    return weights.astype(np.float32)


def _parse_numbers(text: Column, name: str) -> Column:
    """Try Arrow's fast cast, which is right for clean text, before the lenient `read_numbers`."""
    try:
        numbers = text.cast(pa.float64())
        if not pc.any(pc.is_inf(numbers)).as_py():
            return numbers
    except pa.ArrowInvalid:
        pass
    numbers, is_bad = read_numbers(text)
    if pc.any(is_bad).as_py():
        remedy = (
            "Correct them, or list the column under `categorical`. In a CSV file, declare a marker with "
            "`source.options.missing` and a decimal comma with `source.options.decimal`."
        )
        refuse_values(name, text, is_bad, "are not numbers", remedy)
    return numbers


def _nearest_floats(decimals: Column) -> NDArray[np.float64]:
    """Return the float64 nearest to each decimal.

    Arrow's own cast rounds twice, which turns -999 into -999.0000000000001 and so misses a sentinel.
    """
    if isinstance(decimals, pa.ChunkedArray):
        decimals = decimals.combine_chunks()
    data_type = decimals.type
    if pa.types.is_decimal128(data_type) and 0 <= data_type.scale <= _MAX_EXACT_POWER_OF_TEN:
        integers = decimals.view(pa.decimal128(data_type.precision, 0))
        unscaled = integers.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not (np.abs(unscaled) >= _EXACT_INTEGER_LIMIT).any():
            return unscaled / float(10**data_type.scale)  # both are exact, so the division is the only rounding
    return decimals.cast(pa.large_string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
