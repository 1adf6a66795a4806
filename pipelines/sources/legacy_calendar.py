"""Old dates in Parquet files that Spark wrote in its legacy calendar, which is Julian before October 1582.

Arrow reads every date as Gregorian, so 1000-02-28 in such a file would come out as 1000-03-05. Rebasing, as Spark calls
it, gives the date that was written.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MICROSECONDS_PER_DAY = 86_400_000_000
_DAYS_IN_FOUR_JULIAN_YEARS = 4 * 365 + 1
# Days count from 1970-01-01.
_FIRST_GREGORIAN_DAY = int(np.datetime64("1582-10-15").astype(np.int64))
_JULIAN_MARCH_1_OF_YEAR_0 = -719_470
# From 1900 on, the two calendars agree on times as well as on dates.
_MICROSECOND_OF_1900 = int(np.datetime64("1900-01-01", "us").astype(np.int64))


@dataclass(frozen=True)
class LegacyCalendar:
    """Which values of one file are in the legacy calendar. Spark decides that separately for the INT96 type."""

    for_dates_and_times: bool
    for_int96: bool
    zone: str  # the time zone of the session that wrote the file

    @classmethod
    def of(cls, metadata: Mapping[bytes, bytes] | None) -> "LegacyCalendar | None":
        """Read this from the metadata in a file's footer. Return None if the file does not use that calendar."""
        entries = {key.removeprefix(b"org.apache.spark."): value for key, value in (metadata or {}).items()}
        spark_version = entries.get(b"version")
        if spark_version is None:
            return None
        for_dates_and_times = spark_version < b"3.0.0" or b"legacyDateTime" in entries
        for_int96 = spark_version < b"3.1.0" or b"legacyINT96" in entries
        if not for_dates_and_times and not for_int96:
            return None
        return cls(for_dates_and_times, for_int96, entries.get(b"timeZone", b"UTC").decode())

    def rebase(self, column: pa.Array, is_int96: bool) -> pa.Array:
        """Return the values that were written. A column of any other type than dates or times stays as it is."""
        is_legacy = self.for_int96 if is_int96 else self.for_dates_and_times
        if not is_legacy:
            return column
        if pa.types.is_date32(column.type):
            days = column.view(pa.int32()).fill_null(0).to_numpy().astype(np.int64)
            dates = pa.array(_rebase_days(days), pa.int32()).view(column.type)
            return pc.if_else(column.is_valid(), dates, None)
        if pa.types.is_timestamp(column.type) and (is_int96 or column.type.tz):
            return self._rebase_times(column.cast(pa.timestamp("us", "UTC"), safe=False))
        return column

    def _rebase_times(self, column: pa.Array) -> pa.Array:
        """Find the local time that each old value stood for, and return the instant of that local time.

        The legacy calendar gives old times the zone's present standard offset, and the Gregorian its local mean time.
        """
        microseconds = column.view(pa.int64()).fill_null(0).to_numpy()
        is_old = microseconds < _MICROSECOND_OF_1900
        if not is_old.any():
            return column
        zone = _zone_for_arrow(self.zone)
        days, time_of_day = np.divmod(microseconds + _standard_offset(zone), _MICROSECONDS_PER_DAY)
        local_times = pa.array(_rebase_days(days) * _MICROSECONDS_PER_DAY + time_of_day, pa.timestamp("us"))
        rebased = pc.assume_timezone(local_times, zone, ambiguous="earliest", nonexistent="latest")
        return pc.if_else(is_old, rebased.cast(column.type), column)


def _rebase_days(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """Find the Julian date of each old day, and return the day that has this date in the Gregorian calendar.

    A year that is counted from March has its leap day last, so its days are numbered alike in both calendars.
    """
    days_since_year_0 = days - _JULIAN_MARCH_1_OF_YEAR_0
    year = (4 * days_since_year_0 + 3) // _DAYS_IN_FOUR_JULIAN_YEARS
    days_since_march_1 = days_since_year_0 - _DAYS_IN_FOUR_JULIAN_YEARS * year // 4
    month_of_march = (year - 1970) * 12 + 2  # numpy counts months from January 1970
    gregorian_march_1 = month_of_march.astype("M8[M]").astype("M8[D]").astype(np.int64)
    return np.where(days < _FIRST_GREGORIAN_DAY, gregorian_march_1 + days_since_march_1, days)


def _zone_for_arrow(java_zone: str) -> str:
    """Respell Java's "Z" as "UTC", and its "GMT+02:00" as "+02:00"."""
    if java_zone == "Z":
        return "UTC"
    return re.sub(r"^(GMT|UTC?)(?=[+-])", "", java_zone)


def _standard_offset(zone: str) -> int:
    """Return a zone's offset from UTC in microseconds, without daylight saving, which applies in January or in July."""
    utc_times = pa.array([datetime(2026, 1, 1), datetime(2026, 7, 1)], pa.timestamp("us"))
    local_times = pc.local_timestamp(utc_times.cast(pa.timestamp("us", zone)))
    offsets = pc.subtract(local_times, utc_times).view(pa.int64())
    return int(pc.min(offsets).as_py())
