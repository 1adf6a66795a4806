"""Raw columns of any source as numbers, tokens or labels. Spark, fitting and serving all read through here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.errors import InputError, did_you_mean, listing

Rows = Any  # a pandas DataFrame, an Arrow table or batch, or a dict of columns
Column = Any  # an Arrow array, chunked or not

# In a column of numbers, these can only mean that there is none. Compared in lower case.
NO_NUMBER = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "\\n")
# Tools disagree on how to spell these, so each has one token.
WHOLE_NUMBER = r"^(-?[0-9]+)\.0+$"
BOOLEANS = {"true": "^(True|TRUE)$", "false": "^(False|FALSE)$"}

_NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"


def column_names(rows: Rows) -> list[str]:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return list(rows.schema.names)
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        return list(rows.keys() if isinstance(rows, Mapping) else rows.columns)
    raise InputError(
        f"Rows must be a pandas DataFrame, an Arrow table or a dict of columns, not {type(rows).__name__}."
    )


def require_columns(wanted: Iterable[str], present: Sequence[str], place: str) -> None:
    times = Counter(present)
    if absent := [name for name in wanted if times[name] != 1]:
        if times[absent[0]]:
            raise InputError(f"Column {absent[0]!r} occurs {times[absent[0]]} times in {place}. Keep one.")
        others = [str(name) for name in present if name not in wanted]
        hint = did_you_mean(absent[0], others) if others else "Add it, with nulls where it is unknown."
        raise InputError(f"There is no column {listing(absent)} in {place}. {hint}")


def take_columns(rows: Rows, names: Sequence[str]) -> dict[str, Column]:
    """The named columns as Arrow arrays of one length."""
    require_columns(dict.fromkeys(names), column_names(rows), "the rows")
    columns = {name: _to_arrow(rows[name], name) for name in names}
    for name, column in columns.items():
        if len(column) != len(columns[names[0]]):
            raise InputError(
                f"Column {name!r} has {len(column)} values, but {names[0]!r} has {len(columns[names[0]])}."
            )
    return columns


def _to_arrow(values: Any, name: str) -> Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {name!r} must be a sequence with one value a row, such as [{values!r:.40}].")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Mixed types, or integers past 64 bits: text holds each of them exactly.
        absent = [v is None or (str(v) in ("nan", "<NA>", "NaT") and not isinstance(v, str)) for v in values]
        return pa.array([str(value) for value in values], pa.string(), mask=np.array(absent))


def is_text(column: Column) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_opaque(column: Column) -> bool:
    """Lists, structs, bytes and UUIDs, which are neither numbers nor text."""
    tests = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(test(column.type) for test in tests) or isinstance(column.type, pa.BaseExtensionType)


def refuse_values(name: str, column: Column, bad: Any, problem: str, remedy: str) -> NoReturn:
    """Raise an error with the column, the count and an example of the values marked `bad`."""
    found = column.filter(bad)
    example = found[0].as_py()
    raise InputError(
        f"Column {name!r} has {len(found):,} of {len(column):,} values read that {problem}, "
        f"such as {'an empty one' if example is None else format(repr(example), '.80')}. {remedy}"
    )


def to_numbers(column: Column, name: str) -> NDArray[np.floating]:
    """Float64 values (float32 stays float32), with NaN for null. Anything that is no number is an error."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if is_text(column):
        column = _parse_numbers(column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column, name)
    elif pa.types.is_temporal(kind) or is_opaque(column):
        raise InputError(f"Column {name!r} holds {kind}, not numbers. Convert it, or take it out of `numeric`.")
    elif kind not in (pa.float32(), pa.float64()):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def _parse_numbers(text: Column, name: str) -> Column:
    try:
        numbers = text.cast(pa.float64())
        if not pc.any(pc.is_inf(numbers)).as_py():
            return numbers
    except pa.ArrowInvalid:
        pass
    numbers, bad = read_numbers(text)
    if pc.any(bad).as_py():
        remedy = (
            "Correct them, or list the column under `categorical`. In a CSV file, declare a marker with "
            "`source.options.missing` and a decimal comma with `source.options.decimal`."
        )
        refuse_values(name, text, bad, "are not numbers", remedy)
    return numbers


def read_numbers(text: Column) -> tuple[Column, Column]:
    """Text as float64, null where it says that there is no number, and a mask of what is neither."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    words = pc.if_else(pc.is_in(words, pa.array(NO_NUMBER)), None, words)
    words = pc.if_else(pc.equal(words, "true"), "1", pc.if_else(pc.equal(words, "false"), "0", words))
    readable = pc.match_substring_regex(words, _NUMBER)
    numbers = pc.if_else(readable, words, None).cast(pa.float64())
    # A hex id such as 68e1234 parses, but as infinity, which would then count as missing.
    overflowed = pc.and_(pc.is_inf(numbers), pc.invert(pc.match_substring(words, "inf")))
    return numbers, pc.or_kleene(pc.invert(readable), overflowed)


def to_tokens(column: Column, name: str) -> tuple[Column, NDArray[np.intp]]:
    """A category as text: the token of each distinct value, and each row's place among them.

    Null, NaN and empty text all give the token "". Two values may share a token, as 7 and "7.0" do.
    """
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, but a category is one value a row. Flatten it.")
    if pa.types.is_null(column.type) or is_text(column):
        column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = column.dictionary_encode(null_encoding="encode")
    return _spell(encoded.dictionary, name).fill_null(""), encoded.indices.to_numpy().astype(np.intp)


def to_text(column: Column, name: str) -> Column:
    """Each row's token."""
    tokens, places = to_tokens(column, name)
    return tokens.take(places)


def _spell(values: Column, name: str) -> Column:
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        finite = np.isfinite(numbers)
        if (rounded := finite & (np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1))).any():
            raise InputError(
                f"Column {name!r} holds the id {numbers[rounded][0]:.17g} as a float, which cannot tell it from "
                "its neighbours. Keep ids as integers or text (in pandas, dtype 'Int64' or 'string')."
            )
        whole = np.where(finite, numbers, 0).astype(np.int64)
        text = pc.if_else(whole == numbers, pa.array(whole).cast(pa.string()), values.cast(pa.string()))
        return pc.if_else(np.isnan(numbers), None, text).cast(pa.large_string())
    if pa.types.is_timestamp(values.type):
        # In UTC, to the digits that matter, so that no unit or zone changes the token and midnight is its date.
        text = values.cast(pa.timestamp("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")
    try:
        text = values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Column {name!r} holds {values.type} that is not text. Convert it to text.") from None
    if pa.types.is_integer(values.type):
        return text
    if pa.types.is_decimal(values.type):
        text = pc.replace_substring_regex(text, r"^0E-[0-9]+$", "0")
    text = pc.ascii_trim(text, " ")  # "a, b" in CSV, and CHAR columns, pad their values
    if pc.any(pc.match_substring_regex(text, "|".join([WHOLE_NUMBER, *BOOLEANS.values()]))).as_py():
        text = pc.replace_substring_regex(text, WHOLE_NUMBER, r"\1")
        for token, spellings in BOOLEANS.items():
            text = pc.replace_substring_regex(text, spellings, token)
    return text


def to_choices(column: Column, name: str, choices: Mapping[str, float], remedy: str) -> NDArray[np.float32]:
    """Each value's number in `choices`, ignoring case and outer spaces. Any other value is an error."""
    tokens, places = to_tokens(column, name)
    known = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(tokens)), pa.array(list(choices)))
    numbers = np.array([*choices.values(), np.nan], np.float32)[known.fill_null(-1).to_numpy()][places]
    if (bad := np.isnan(numbers)).any():
        refuse_values(name, column, pa.array(bad), f"are none of {listing(choices)}", remedy)
    return numbers


def to_weights(column: Column, name: str) -> NDArray[np.float32]:
    weights = to_numbers(column, name)
    if (bad := ~((weights >= 0) & (weights <= 1e30))).any():
        refuse_values(name, column, pa.array(bad), "are no weights", "A weight is a finite number, 0 or more.")
    return weights.astype(np.float32)
