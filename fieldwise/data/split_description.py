"""How rows were split, as the statistics record it. The keys are those of a config's `split` and `window`."""

from datetime import date

from fieldwise.store.records import Record, omitted_if_none


class HashSplit(Record):
    """Each row's split follows from a hash of some of its columns."""

    hash: list[str] | str  # the columns, or words that say that all were hashed
    valid: float  # the share of the rows
    test: float

    @property
    def hashes_contents(self) -> bool:
        return isinstance(self.hash, str)


class ColumnSplit(Record):
    """A column names each row's split."""

    column: str


class TimeSplit(Record):
    """The splits are periods. Their boundaries are numbers or ISO times."""

    time: str
    valid_from: float | str
    test_from: float | str | None = omitted_if_none()


class WindowSplit(Record):
    """The splits are runs of days, each written as "2026-01-01 to 2026-01-07"."""

    time: str
    zone: str
    train: str
    valid: str
    test: str | None = omitted_if_none()

    @property
    def valid_days(self) -> int:
        """The days from the first validation day to the last, with any that were skipped."""
        first, last = (date.fromisoformat(day) for day in self.valid.split(" to "))
        return (last - first).days + 1


SplitDescription = HashSplit | ColumnSplit | TimeSplit | WindowSplit
