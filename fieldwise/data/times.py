"""Read a column of times, and place each time between some boundaries."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.config.settings import Moment, TimeRange
from fieldwise.data.columns import Column, is_text, refuse_values
from fieldwise.data.numbers import to_numbers
from fieldwise.errors import InputError

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def in_range(period: TimeRange, times: Column) -> NDArray[np.bool_]:
    """Tell for each time whether `since <= time < until`. Either boundary may be absent."""
    passed_when_inside = 0 if period.since is None else 1
    passed = boundaries_passed(times, period.column, [period.since, period.until])
    return np.asarray(passed == passed_when_inside)


def boundaries_passed(times: Column, name: str, boundaries: Sequence[Moment]) -> NDArray[np.int8]:
    """Count the boundaries that lie at or before each time.

    The boundaries are in increasing order, and are all numbers or all datetimes. Any that is None is left out.
    """
    given = [boundary for boundary in boundaries if boundary is not None]
    limits = [microseconds(boundary) if isinstance(boundary, datetime) else boundary for boundary in given]
    positions = _read_times(times, name, as_numbers=isinstance(given[0], float))
    return np.searchsorted(limits, positions, side="right").astype(np.int8)


def microseconds(moment: datetime) -> int:
    """Return the microseconds since 1970."""
    return (moment - _UNIX_EPOCH) // timedelta(microseconds=1)


def to_microseconds(column: Column) -> Column:
    """Convert dates or timestamps to microseconds since 1970. A time without a zone is in UTC."""
    return column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())


def parse_times(column: Column, name: str) -> Column:
    """Parse ISO dates and times to microseconds since 1970. A time without an offset is in UTC."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    # Arrow needs an hour and an offset, and takes six decimals at most.
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)$", r"\1T00")
    text = pc.replace_substring_regex(text, r"^(.{11}[0-9:.]+)( UTC)?$", r"\1Z")
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")

    remedy = "Write times as 2026-01-08 or 2026-01-08T09:30:00Z. If they are numbers, so must the boundaries be."
    is_malformed = pc.invert(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d[T ]\d\d"))
    if pc.any(is_malformed).as_py():
        refuse_values(name, column, is_malformed, "are no ISO times", remedy)
    try:
        return text.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(f"Column {name!r} holds a value that is no ISO time ({error}). {remedy}") from None


def _read_times(column: Column, name: str, as_numbers: bool) -> NDArray[Any]:
    """Return the column's own numbers if `as_numbers` is set, and otherwise microseconds since 1970."""
    is_temporal = pa.types.is_temporal(column.type)
    if as_numbers:
        if is_temporal:
            raise _wrong_boundaries(column, name, needed="dates, such as 2026-01-08")
        times = pa.array(to_numbers(column, name), from_pandas=True)
    elif is_text(column):
        times = parse_times(column, name)
    elif is_temporal:
        times = to_microseconds(column)
    else:
        raise _wrong_boundaries(column, name, needed="numbers in the unit of that column")
    if times.null_count:
        refuse_values(name, column, times.is_null(), "have no time", "Leave them out with `source.where`.")
    return times.to_numpy(zero_copy_only=False)


def _wrong_boundaries(column: Column, name: str, needed: str) -> InputError:
    return InputError(
        f"The time column {name!r} holds {column.type}. Write its boundaries, such as `valid_from`, as {needed}."
    )
