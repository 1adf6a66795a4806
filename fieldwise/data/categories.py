"""Read a raw column of any type as categories.

A category's token is its value as text, spelt in one way whatever type it came in: 7, 7.0 and "7.0" all give "7".
Null, NaN and empty text all give the token "", which stands for a missing value.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.columns import Column, decoded, is_text, refuse_values
from fieldwise.data.python_values import is_mixed, typed_parts
from fieldwise.errors import InputError, listing

Tokens = tuple[Column, NDArray[np.intp]]  # the token of each distinct value, and each row's index among them

# Tools disagree on how to spell these, so each has one token. The ONNX graph applies the same patterns.
WHOLE_NUMBER = r"^(-?[0-9]+)\.0+$"
BOOLEANS = {"true": "^(True|TRUE)$", "false": "^(False|FALSE)$"}

_NEEDS_RESPELLING = "|".join([WHOLE_NUMBER, *BOOLEANS.values()])
_MICROSECONDS_EXPONENT = {"s": 6, "ms": 3, "us": 0, "ns": -3}  # one unit is 10**exponent microseconds


def to_tokens(column: Column, name: str) -> Tokens:
    """Return the token of each distinct value, and each row's index among them.

    The tokens need not be distinct themselves, since two values may share one.
    """
    if is_mixed(column):
        return tokens_by_type(column, lambda part: to_tokens(part, name))
    column = decoded(column)
    data_type = column.type
    if pa.types.is_nested(data_type):
        raise InputError(f"Column {name!r} holds {data_type}, but a category is one value a row. Flatten it.")
    if pa.types.is_null(data_type) or is_text(column):
        column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(data_type, pa.BaseExtensionType):
        if data_type != pa.uuid():
            raise InputError(f"Column {name!r} holds {data_type}, which is no category. Convert it to text or numbers.")
        column = pa.array([None if uuid is None else str(uuid) for uuid in column.to_pylist()], pa.large_string())
    encoded = column.dictionary_encode(null_encoding="encode")
    tokens = _spell(encoded.dictionary, name).fill_null("")
    return tokens, encoded.indices.to_numpy().astype(np.intp)


def tokens_by_type(mixed: Column, read: Callable[[Column], Tokens]) -> Tokens:
    """Apply `read` to the values of each type in a mixed column, and join the results."""
    tokens = pa.array([], pa.large_string())
    indices = np.empty(len(mixed), np.intp)
    for part, row_indices in typed_parts(mixed):
        part_tokens, part_indices = read(part)
        indices[row_indices] = len(tokens) + part_indices
        tokens = pa.concat_arrays([tokens, part_tokens])
    return tokens, indices


def to_text(column: Column, name: str) -> Column:
    """Return each row's token."""
    tokens, indices = to_tokens(column, name)
    return tokens.take(indices)


def to_choices(column: Column, name: str, choices: Mapping[str, float], remedy: str) -> NDArray[np.float32]:
    """Return the number that `choices` gives each row's token, ignoring case and outer spaces.

    Any other token is an error, whose message ends with `remedy`.
    """
    tokens, indices = to_tokens(column, name)
    words = pc.utf8_lower(pc.utf8_trim_whitespace(tokens))
    choice_of_token = pc.index_in(words, pa.array(list(choices)))
    number_of_token = pa.array(list(choices.values()), pa.float32()).take(choice_of_token)
    numbers = number_of_token.to_numpy(zero_copy_only=False)[indices]
    is_unknown = np.isnan(numbers)
    if is_unknown.any():
        refuse_values(name, column, pa.array(is_unknown), f"are none of {listing(choices)}", remedy)
    return numbers


def _spell(values: Column, name: str) -> Column:
    """Return each value's token, or null where it is missing."""
    data_type = values.type
    if pa.types.is_floating(data_type):
        return _spell_floats(values, name)
    if pa.types.is_timestamp(data_type):
        # In UTC and without needless digits, so that no unit or zone changes the token, and midnight equals its date.
        text = values.cast(pa.timestamp("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")
    if pa.types.is_time(data_type):
        text = values.cast(pa.time64("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_duration(data_type):
        return pa.array([_spell_duration(value) for value in values], pa.large_string())
    try:
        text = values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Column {name!r} holds {data_type} that is not text. Convert it to text.") from None
    if pa.types.is_integer(data_type):
        return text
    if pa.types.is_decimal(data_type):
        text = pc.replace_substring_regex(text, r"^0E-[0-9]+$", "0")  # Arrow spells 0.000000000 as 0E-9
    return _normalize_text(text)


def _spell_floats(values: Column, name: str) -> Column:
    """Spell a whole number as an integer. Refuse a float so large that neighbouring integers round to it."""
    numbers = values.to_numpy(zero_copy_only=False)
    is_finite = np.isfinite(numbers)
    exact_integer_limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    is_too_large = is_finite & (np.abs(numbers) >= exact_integer_limit)
    if is_too_large.any():
        raise InputError(
            f"Column {name!r} holds the id {numbers[is_too_large][0]:.17g} as a float, which cannot tell it from "
            "its neighbours. Keep ids as integers or text (in pandas, dtype 'Int64' or 'string')."
        )
    integers = np.where(is_finite, numbers, 0).astype(np.int64)
    text = pc.if_else(integers == numbers, pa.array(integers).cast(pa.string()), values.cast(pa.string()))
    return pc.if_else(np.isnan(numbers), None, text).cast(pa.large_string())


def _spell_duration(duration: pa.DurationScalar) -> str | None:
    """Spell a duration in seconds, to the microsecond, so that its unit does not matter: "90s" or "0.25s"."""
    if not duration.is_valid:
        return None
    microseconds = int(Decimal(duration.value).scaleb(_MICROSECONDS_EXPONENT[duration.type.unit]))
    seconds = Decimal(microseconds).scaleb(-6).normalize()
    return f"{seconds:f}s"


def _normalize_text(text: Column) -> Column:
    """Remove outer spaces, and give whole numbers and booleans their one spelling."""
    text = pc.ascii_trim(text, " ")  # "a, b" in a CSV file, and CHAR columns, pad their values
    if pc.any(pc.match_substring_regex(text, _NEEDS_RESPELLING)).as_py():
        text = pc.replace_substring_regex(text, WHOLE_NUMBER, r"\1")
        for token, spellings in BOOLEANS.items():
            text = pc.replace_substring_regex(text, spellings, token)
    return text
