"""The days that a dated run covers, and the split of each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.config.settings import WindowSettings
from fieldwise.data.columns import Column
from fieldwise.errors import InputError, NotReadyError, listing

EPOCH = date(1970, 1, 1)
DATE_TEXT = r"^\d{4}-\d\d-\d\d$"


@dataclass(frozen=True)
class Window:
    settings: WindowSettings

    @cached_property
    def calendar(self) -> list[date]:
        """Every day, the oldest first, skipped or not."""
        own = self.settings
        length = own.days + own.valid_days + own.test_days
        return [own.date - timedelta(own.label_delay_days + back) for back in range(length, 0, -1)]

    @cached_property
    def splits(self) -> dict[date, str]:
        """The days that are used. The newest of them are held out."""
        own = self.settings
        used = [day for day in self.calendar if day not in own.skip and day >= (own.since or day)]
        held_out = ["valid"] * own.valid_days + ["test"] * own.test_days
        if len(used) <= len(held_out):
            raise InputError(
                "`window.skip` and `window.since` leave no day to train on. Change them, or run a later date."
            )
        return dict(zip(used, ["train"] * (len(used) - len(held_out)) + held_out, strict=True))

    def start(self, day: date) -> datetime:
        """In UTC. A day may last 23 or 25 hours."""
        return datetime.combine(day, time(), ZoneInfo(self.settings.zone)).astimezone(UTC)

    def days_of(self, times: Column) -> NDArray[np.int64]:
        """Each row's day, counted from `EPOCH`; any other number for a row outside the window.

        A date is its own day in any zone. A time without a zone is in UTC.
        """
        if pa.types.is_timestamp(times.type):
            bounds = [*self.calendar, self.calendar[-1] + timedelta(1)]
            starts = [round(self.start(day).timestamp()) * 1_000_000 for day in bounds]
            moments = times.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()).fill_null(starts[-1])
            return np.searchsorted(starts, moments.to_numpy(), side="right") - 1 + (bounds[0] - EPOCH).days
        known = pa.array(self.calendar).cast(times.type)
        return np.asarray(pc.index_in(times, known).fill_null(-1).to_numpy() + (self.calendar[0] - EPOCH).days)

    def is_in(self, days: Collection[date], times: Column) -> NDArray[np.bool_]:
        return np.isin(self.days_of(times), [(day - EPOCH).days for day in days])

    def check_over(self) -> None:
        own = self.settings
        if datetime.now(UTC) < self.start(own.date):
            raise NotReadyError(
                f"{own.date} has not begun in {own.zone}, so the labels of {self.calendar[-1]} are not final yet."
            )

    def check_arrived(self, rows: Mapping[date, int]) -> None:
        """A table may begin within the window, but from then on it must have every day."""
        first, newest = min(rows, default=date.max), max(self.splits)
        last_train = max(day for day, split in self.splits.items() if split == "train")
        if absent := [str(day) for day in self.splits if day not in rows and day >= min(first, last_train)]:
            raise NotReadyError(
                f"The source has no rows for {listing(absent)} yet. Run again later, or list a day that will never "
                "come under `window.skip`."
            )
        usual = median(count for day, count in rows.items() if day != newest)
        if rows[newest] < self.settings.min_share * usual:
            raise NotReadyError(
                f"{newest} has {rows[newest]:,} rows so far, and a usual day {usual:,.0f}. Run again later, or lower "
                "`window.min_share`."
            )

    def describe(self) -> dict[str, Any]:
        by_split = {split: [day for day, own in self.splits.items() if own == split] for split in self.splits.values()}
        ranges = {split: f"{days[0]} to {days[-1]}" for split, days in by_split.items()}
        return {"time": self.settings.time, "zone": self.settings.zone, **ranges}
