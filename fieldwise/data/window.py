"""The days that a dated run covers, and the split of each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from statistics import median
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.config.settings import WindowSettings
from fieldwise.data.columns import Column
from fieldwise.data.split_description import WindowSplit
from fieldwise.data.times import microseconds, to_microseconds
from fieldwise.errors import InputError, NotReadyError, listing

_FIRST_DAY = date(1970, 1, 1)


def day_number(day: date) -> int:
    """Return the days since 1970, which is how arrays hold a day."""
    return (day - _FIRST_DAY).days


def day_from_number(number: int) -> date:
    return _FIRST_DAY + timedelta(days=number)


@dataclass(frozen=True)
class Window:
    """The days before a run's date. The newest are held out, and the others are trained on."""

    settings: WindowSettings

    @cached_property
    def calendar(self) -> list[date]:
        """Every day of the window, skipped or not, the oldest first."""
        settings = self.settings
        length = settings.days + settings.valid_days + settings.test_days
        first = settings.date - timedelta(days=settings.label_delay_days + length)
        return [first + timedelta(days=offset) for offset in range(length)]

    @cached_property
    def splits(self) -> dict[date, str]:
        """The split of each day that is used, the oldest first."""
        settings = self.settings
        since = settings.since or date.min
        used = [day for day in self.calendar if day >= since and day not in settings.skip]
        train_days = len(used) - settings.valid_days - settings.test_days
        if train_days < 1:
            raise InputError(
                "`window.skip` and `window.since` leave no day to train on. Change them, or run a later date."
            )
        splits = ["train"] * train_days + ["valid"] * settings.valid_days + ["test"] * settings.test_days
        return dict(zip(used, splits, strict=True))

    def days_in(self, split: str) -> list[date]:
        return [day for day, name in self.splits.items() if name == split]

    def midnight(self, day: date) -> datetime:
        """Return the moment, in UTC, at which a day begins in the window's zone. A day may last 23 or 25 hours."""
        return datetime.combine(day, time(), ZoneInfo(self.settings.zone)).astimezone(UTC)

    def days_of(self, times: Column) -> NDArray[np.int64]:
        """Return each row's `day_number`. A row outside the window gets that of some day outside the window.

        A date is its own day in any zone. A time without a zone is in UTC.
        """
        if pa.types.is_timestamp(times.type):
            day_after = self.calendar[-1] + timedelta(days=1)
            starts = [microseconds(self.midnight(day)) for day in [*self.calendar, day_after]]
            moments = to_microseconds(times).fill_null(starts[-1]).to_numpy()
            positions = np.searchsorted(starts, moments, side="right") - 1
        else:
            calendar = pa.array(self.calendar).cast(times.type)
            positions = pc.index_in(times, calendar).fill_null(-1).to_numpy()
        return np.asarray(positions + day_number(self.calendar[0]))

    def is_in(self, days: Collection[date], times: Column) -> NDArray[np.bool_]:
        """Tell for each row whether it falls on one of these days."""
        return np.isin(self.days_of(times), [day_number(day) for day in days])

    def check_days_have_ended(self) -> None:
        """Refuse a window whose last day has not ended, or whose labels may still change."""
        settings = self.settings
        if datetime.now(UTC) < self.midnight(settings.date):
            raise NotReadyError(
                f"{settings.date} has not begun in {settings.zone}, so the labels of {self.calendar[-1]} are not "
                "final yet."
            )

    def check_arrived(self, rows: Mapping[date, int]) -> None:
        """Refuse a source that lacks a day, or whose newest day looks unfinished. `rows` has each day's count.

        A table may begin within the window, but from then on it must have every day.
        """
        last_train_day = max(self.days_in("train"))
        first_needed = min([*rows, last_train_day])
        absent = [str(day) for day in self.splits if day >= first_needed and day not in rows]
        if absent:
            raise NotReadyError(
                f"The source has no rows for {listing(absent)} yet. Run again later, or list a day that will never "
                "come under `window.skip`."
            )
        newest = max(self.splits)
        usual_rows = median(count for day, count in rows.items() if day != newest)
        if rows[newest] < self.settings.min_share * usual_rows:
            raise NotReadyError(
                f"{newest} has {rows[newest]:,} rows so far, and a usual day {usual_rows:,.0f}. Run again later, or "
                "lower `window.min_share`."
            )

    @property
    def description(self) -> WindowSplit:
        return WindowSplit(
            time=self.settings.time,
            zone=self.settings.zone,
            train=self._describe_days("train"),
            valid=self._describe_days("valid"),
            test=self._describe_days("test") if self.settings.test_days else None,
        )

    def _describe_days(self, split: str) -> str:
        days = self.days_in(split)
        return f"{days[0]} to {days[-1]}"
