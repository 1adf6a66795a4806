"""Raw columns of any source as numbers, tokens or labels. Spark, fitting and serving all read through here."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.python_values import is_mixed, to_arrow, typed_parts
from fieldwise.errors import InputError, did_you_mean, listing

Rows = Any  # a pandas DataFrame, an Arrow table or batch, or a dict of columns
Column = Any  # an Arrow array, chunked or not
Tokens = tuple[Column, NDArray[np.intp]]  # the token of each distinct value, and each row's index among them

# In a column of numbers, these can only mean that there is none. Compared in lower case.
NO_NUMBER = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "\\n")
# Tools disagree on how to spell these, so each has one token.
WHOLE_NUMBER = r"^(-?[0-9]+)\.0+$"
BOOLEANS = {"true": "^(True|TRUE)$", "false": "^(False|FALSE)$"}

_NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"


def column_names(rows: Rows) -> list[str]:
    """As text, as any file would hold them: pandas numbers the columns of an array."""
    return [str(label) for label in _column_labels(rows)]


def _column_labels(rows: Rows) -> list[Any]:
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
    present = column_names(rows)
    require_columns(dict.fromkeys(names), present, "the rows")
    labels = dict(zip(present, _column_labels(rows), strict=True))
    columns = {name: to_arrow(rows[labels[name]], name) for name in names}
    for name, column in columns.items():
        if len(column) != len(columns[names[0]]):
            raise InputError(
                f"Column {name!r} has {len(column)} values, but {names[0]!r} has {len(columns[names[0]])}."
            )
    return columns


def value_type(column: Column) -> pa.DataType:
    """The type of a column's values, however they are encoded."""
    kind = column.type
    return kind.value_type if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType) else kind


def is_text_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_text(column: Column) -> bool:
    return is_text_type(value_type(column))


def is_opaque(column: Column) -> bool:
    """Lists, structs, bytes and UUIDs, which are neither numbers nor text."""
    kind = value_type(column)
    binaries = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)
    return pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or any(test(kind) for test in binaries)


def _decoded(column: Column) -> Column:
    """The same values in a layout that all of Arrow's functions take."""
    kind = column.type
    if isinstance(kind, pa.DictionaryType):
        encoded = column.combine_chunks() if isinstance(column, pa.ChunkedArray) and column.num_chunks < 2 else column
        if isinstance(encoded, pa.ChunkedArray):
            return pa.chunked_array([_decoded(chunk) for chunk in encoded.chunks])
        return _decoded(encoded.dictionary).take(encoded.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        return _decoded(pc.run_end_decode(column))
    if isinstance(kind, pa.Decimal32Type | pa.Decimal64Type):
        return column.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(kind) else column


def refuse_values(name: str, column: Column, bad: Any, problem: str, remedy: str) -> NoReturn:
    """Raise an error with the column, the count and an example of the values marked `bad`."""
    count = pc.sum(bad).as_py()
    example = column[pc.index(bad, True).as_py()].as_py()
    raise InputError(
        f"Column {name!r} has {count:,} of {len(column):,} values read that {problem}, "
        f"such as {'an empty one' if example is None else format(repr(example), '.80')}. {remedy}"
    )


def to_numbers(column: Column, name: str) -> NDArray[np.floating]:
    """Float64 values (float32 stays float32), with NaN for null. Anything that is no number is an error."""
    if is_mixed(column):
        return numbers_by_type(column, lambda part: to_numbers(part, name))
    column = _decoded(column)
    kind = column.type
    if kind in (pa.float32(), pa.float64()):
        return column.to_numpy(zero_copy_only=False)
    if is_text(column):
        return _parse_numbers(column, name).to_numpy(zero_copy_only=False)
    if pa.types.is_duration(kind):
        raise InputError(
            f"Column {name!r} holds durations, not numbers. Convert them to one unit, such as seconds, "
            "alike for training and serving, or take the column out of `numeric`."
        )
    if pa.types.is_temporal(kind) or is_opaque(column):
        raise InputError(f"Column {name!r} holds {kind}, not numbers. Convert it, or take it out of `numeric`.")
    if pa.types.is_decimal(kind):
        return _nearest_floats(column)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers_by_type(mixed: Column, read: Callable[[Column], NDArray[np.floating]]) -> NDArray[np.float64]:
    """Read the values of each type in a mixed column by themselves."""
    numbers = np.empty(len(mixed))
    for part, rows in typed_parts(mixed):
        numbers[rows] = read(part)
    return numbers


def _nearest_floats(decimals: Column) -> NDArray[np.float64]:
    """Arrow's own cast rounds twice, which turns -999 into -999.0000000000001 and so misses a sentinel."""
    if isinstance(decimals, pa.ChunkedArray):
        decimals = decimals.combine_chunks()
    kind = decimals.type
    if pa.types.is_decimal128(kind) and 0 <= kind.scale <= 22:
        unscaled = decimals.view(pa.decimal128(kind.precision, 0)).cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not (np.abs(unscaled) >= 2**53).any():
            return unscaled / float(10**kind.scale)  # both are exact, so the division is the only rounding
    return decimals.cast(pa.large_string()).cast(pa.float64()).to_numpy(zero_copy_only=False)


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


def to_tokens(column: Column, name: str) -> Tokens:
    """A category as text: the token of each distinct value, and each row's place among them.

    Null, NaN and empty text all give the token "". Two values may share a token, as 7 and "7.0" do.
    """
    if is_mixed(column):
        return tokens_by_type(column, lambda part: to_tokens(part, name))
    column = _decoded(column)
    kind = column.type
    if pa.types.is_nested(kind):
        raise InputError(f"Column {name!r} holds {kind}, but a category is one value a row. Flatten it.")
    if pa.types.is_null(kind) or is_text(column):
        column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(kind, pa.BaseExtensionType):
        if kind != pa.uuid():
            raise InputError(f"Column {name!r} holds {kind}, which is no category. Convert it to text or numbers.")
        column = pa.array([value and str(value) for value in column.to_pylist()], pa.large_string())
    encoded = column.dictionary_encode(null_encoding="encode")
    return _spell(encoded.dictionary, name).fill_null(""), encoded.indices.to_numpy().astype(np.intp)


def tokens_by_type(mixed: Column, read: Callable[[Column], Tokens]) -> Tokens:
    """Read the values of each type in a mixed column by themselves."""
    tokens = pa.array([], pa.large_string())
    indices = np.empty(len(mixed), np.intp)
    for part, rows in typed_parts(mixed):
        part_tokens, part_indices = read(part)
        indices[rows] = len(tokens) + part_indices
        tokens = pa.concat_arrays([tokens, part_tokens])
    return tokens, indices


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
    if pa.types.is_time(values.type):
        text = values.cast(pa.time64("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_duration(values.type):
        return pa.array([_spell_duration(value) for value in values], pa.large_string())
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


def _spell_duration(duration: pa.DurationScalar) -> str | None:
    """In seconds, to the microsecond, so that no unit changes the token: "90s", "0.25s"."""
    if not duration.is_valid:
        return None
    microseconds = int(Decimal(duration.value).scaleb({"s": 6, "ms": 3, "us": 0, "ns": -3}[duration.type.unit]))
    return f"{Decimal(microseconds).scaleb(-6).normalize():f}s"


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
