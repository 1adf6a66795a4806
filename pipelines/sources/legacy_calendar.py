"""Old dates in Parquet files that Spark wrote in its legacy calendar, which is Julian before October 1582."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_DAY = 86_400_000_000  # in microseconds
_FIRST_GREGORIAN_DAY = int(np.datetime64("1582-10-15").astype(np.int64))
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_YEAR_1900 = int(np.datetime64("1900-01-01", "us").astype(np.int64))  # from then on, the calendars' times agree


@dataclass(frozen=True)
class LegacyCalendar:
    """Which values of a file are in that calendar. Spark decides that separately for times of the INT96 type."""

    for_dates_and_times: bool
    for_int96: bool
    zone: str

    @classmethod
    def of(cls, metadata: Mapping[bytes, bytes] | None) -> "LegacyCalendar | None":
        """From a footer's keys and values. None if the file has nothing in it."""
        keys = {key.removeprefix(b"org.apache.spark."): value for key, value in (metadata or {}).items()}
        if b"version" not in keys:
            return None
        for_dates_and_times = keys[b"version"] < b"3.0.0" or b"legacyDateTime" in keys
        for_int96 = keys[b"version"] < b"3.1.0" or b"legacyINT96" in keys
        if not (for_dates_and_times or for_int96):
            return None
        return cls(for_dates_and_times, for_int96, keys.get(b"timeZone", b"UTC").decode())

    def rebase(self, column: pa.Array, is_int96: bool) -> pa.Array:
        """The values that were written."""
        if not (self.for_int96 if is_int96 else self.for_dates_and_times):
            return column
        if pa.types.is_date32(column.type):
            days = _rebase_days(column.view(pa.int32()).fill_null(0).to_numpy().astype(np.int64))
            return pc.if_else(column.is_valid(), pa.array(days, pa.int32()).view(column.type), None)
        if pa.types.is_timestamp(column.type) and (is_int96 or column.type.tz):
            return self._rebase_times(column.cast(pa.timestamp("us", "UTC"), safe=False))
        return column

    def _rebase_times(self, column: pa.Array) -> pa.Array:
        moments = column.view(pa.int64()).fill_null(0).to_numpy()
        is_old = moments < _YEAR_1900
        if not is_old.any():
            return column
        # The legacy calendar gives old times the zone's standard offset of today, and the other its local mean time.
        zone = re.sub(r"^(GMT|UTC?)(?=[+-])", "", "UTC" if self.zone == "Z" else self.zone)
        days, time_of_day = np.divmod(moments + _standard_offset(zone), _DAY)
        on_the_clock = pa.array(_rebase_days(days) * _DAY + time_of_day, pa.timestamp("us"))
        rebased = pc.assume_timezone(on_the_clock, zone, ambiguous="earliest", nonexistent="latest")
        return pc.if_else(is_old, rebased.cast(column.type), column)


def _rebase_days(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """A year that is counted from March has its leap day last, so its days are numbered alike in both calendars."""
    since_year_0 = days - _JULIAN_MARCH_OF_YEAR_0
    year = (4 * since_year_0 + 3) // 1461
    day_of_year = since_year_0 - 1461 * year // 4
    gregorian_march = ((year - 1970) * 12 + 2).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return np.where(days < _FIRST_GREGORIAN_DAY, gregorian_march + day_of_year, days)


def _standard_offset(zone: str) -> int:
    """In microseconds. Daylight saving raises the offset in January or in July."""
    moments = pa.array([datetime(2026, 1, 1), datetime(2026, 7, 1)], pa.timestamp("us"))
    on_the_clock = pc.local_timestamp(moments.cast(pa.timestamp("us", zone)))
    return int(pc.min(pc.subtract(on_the_clock, moments).view(pa.int64())).as_py())
