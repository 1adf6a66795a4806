"""Recognize a column of times, whether they are stored as times, as text or as numbers."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import is_text
from fieldwise.data.times import parse_times
from fieldwise.errors import InputError
from jobs.infer_config.profile import ColumnProfile

# A number is taken for a time only if that would lie between about 1990 and 2100.
_FIRST_COMPACT_DATE = 1990_01_01
_END_COMPACT_DATE = 2100_01_01
_FIRST_SPREADSHEET_DAY = 32_874  # spreadsheets count days from 1900
_END_SPREADSHEET_DAY = 73_051
_FIRST_UNIX_SECOND = 6.3e8
_END_UNIX_SECOND = 4.2e9
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)


def microseconds_of(profile: ColumnProfile) -> NDArray[np.int64] | None:
    """Return each row's time in microseconds since 1970, or None unless every row has a date, a time or ISO text."""
    column = profile.column
    try:
        if is_text(column):
            times = parse_times(column, profile.name)
        elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            times = column.cast(pa.timestamp("us", "UTC"), safe=False)
        else:
            return None
        return None if times.null_count else times.cast(pa.int64()).to_numpy()
    except (InputError, pa.ArrowException):
        return None


def is_time_as_number(profile: ColumnProfile) -> bool:
    """Whether a column is named as a time, and holds numbers such as 20260108, 46030 or 1767830400."""
    if pa.types.is_temporal(profile.column.type) or not profile.is_named_as_time:
        return False
    values = profile.finite_numbers
    if len(values) == 0:
        return False
    return _are_compact_dates(values) or _are_spreadsheet_days(values) or _are_unix_times(values)


def _are_compact_dates(values: NDArray[np.floating]) -> bool:
    if values.min() < _FIRST_COMPACT_DATE or values.max() >= _END_COMPACT_DATE:
        return False
    day = values % 100
    month_and_day = values % 10_000
    return bool((day <= 31).all() and (month_and_day <= 12_31).all())


def _are_spreadsheet_days(values: NDArray[np.floating]) -> bool:
    return bool(values.min() >= _FIRST_SPREADSHEET_DAY and values.max() < _END_SPREADSHEET_DAY)


def _are_unix_times(values: NDArray[np.floating]) -> bool:
    earliest = values.min()
    latest = values.max()
    return any(earliest > _FIRST_UNIX_SECOND * unit and latest < _END_UNIX_SECOND * unit for unit in _UNITS_PER_SECOND)
