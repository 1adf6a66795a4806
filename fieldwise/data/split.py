"""Which of train, valid and test each row belongs to."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.config.loading import Config
from fieldwise.config.settings import Moment, SplitSettings, TimeRange
from fieldwise.data.columns import Column, is_text, refuse_values, to_choices, to_numbers
from fieldwise.data.field_plan import is_row_number
from fieldwise.data.hashing import hash_rows, hash_tokens, hash_values, to_unit
from fieldwise.data.window import Window
from fieldwise.errors import InputError
from fieldwise.shards.table import SPLITS

TRAIN, VALID, TEST = range(3)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    settings: SplitSettings
    columns: list[str]
    by_contents: bool = False
    window: Window | None = None

    @classmethod
    def of(cls, config: Config, source_columns: Sequence[str]) -> Self:
        if config.window:
            return cls(config.split, [config.window.time], window=Window(config.window))
        return cls.undated(config.split, config.key, config.label, source_columns)

    @classmethod
    def undated(cls, split: SplitSettings, key: list[str], label: str, source_columns: Sequence[str]) -> Self:
        if named := split.column or split.time:
            return cls(split, [named])
        if keys := split.hash or key:
            return cls(split, keys)
        return cls(split, contents_of(source_columns, label), by_contents=True)

    @property
    def by_hash(self) -> bool:
        return self.settings.by_hash and not self.window

    @property
    def wanted(self) -> Collection[str]:
        """The splits that should have rows."""
        if self.window:
            return set(self.window.splits.values())
        has_test = self.settings.test_from is not None if self.settings.time else self.settings.test > 0
        return SPLITS if has_test else SPLITS[:TEST]

    def check_shares(self, rows: Mapping[str, int]) -> None:
        """A hash of few distinct keys cannot give the shares that were asked for."""
        split, total = self.settings, sum(rows.values())
        if not self.by_hash:
            return
        for name, share in (("valid", split.valid), ("test", split.test)):
            if abs(rows[name] - share * total) > share * total / 2 + 20:
                log.warning(
                    "The %s split has %.0f%% of the rows, not %.0f%%: what is hashed has few distinct values. "
                    "Set `key` or `split.hash` to a column with many.",
                    name,
                    100 * rows[name] / total,
                    100 * share,
                )

    def describe(self) -> dict[str, Any]:
        split = self.settings
        if self.window:
            return self.window.describe()
        if not split.by_hash:
            return split.model_dump(mode="json", exclude={"hash", "valid", "test"}, exclude_none=True)
        return {
            "hash": "all columns but the label" if self.by_contents else self.columns,
            "valid": split.valid,
            "test": split.test,
        }

    def assign(self, columns: Mapping[str, Column]) -> NDArray[np.int8]:
        """`TRAIN`, `VALID` or `TEST` for each row."""
        split = self.settings
        if window := self.window:
            days, times = window.splits.items(), columns[window.settings.time]
            valid, test = (window.is_in([day for day, own in days if own == name], times) for name in SPLITS[VALID:])
            return np.asarray(VALID * valid + TEST * test, np.int8)
        if split.column:
            sides = {name: code for code, name in enumerate(SPLITS)}
            remedy = "Recode them, or leave them out with `source.where`."
            return to_choices(columns[split.column], split.column, sides, remedy).astype(np.int8)
        if split.time:
            return _starts_passed(columns[split.time], split.time, [split.valid_from, split.test_from])
        positions = to_unit(hash_rows(columns, self.columns, hash_values if self.by_contents else hash_tokens))
        return np.searchsorted([1 - split.test - split.valid, 1 - split.test], positions, side="right").astype(np.int8)


def contents_of(columns: Sequence[str], label: str) -> list[str]:
    """Every column, so that the choice of fields moves no row; but not the label, which must not decide a side."""
    return [name for name in columns if name != label and not is_row_number(name)]


def in_range(period: TimeRange, times: Column) -> NDArray[np.bool_]:
    return np.asarray(_starts_passed(times, period.column, [period.since, period.until]) == (period.since is not None))


def _starts_passed(times: Column, name: str, starts: Sequence[Moment]) -> NDArray[np.int8]:
    """How many of the given starts lie at or before each time."""
    given = [start if isinstance(start, float) else _microseconds(start) for start in starts if start is not None]
    positions = _read_times(times, name, as_numbers=isinstance(given[0], float))
    return np.searchsorted(given, positions, side="right").astype(np.int8)


def _microseconds(moment: datetime) -> int:
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def _read_times(column: Column, name: str, as_numbers: bool) -> NDArray[Any]:
    if as_numbers and not pa.types.is_temporal(column.type):
        times = pa.array(to_numbers(column, name), from_pandas=True)
    elif not as_numbers and is_text(column):
        times = parse_times(column, name)
    elif not as_numbers and pa.types.is_temporal(column.type):
        times = column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
    else:
        raise InputError(
            f"The time column {name!r} holds {column.type}. Write its boundaries, such as `valid_from`, as "
            f"{'dates, such as 2026-01-08' if as_numbers else 'numbers in the unit of that column'}."
        )
    if times.null_count:
        refuse_values(name, column, times.is_null(), "have no time", "Leave them out with `source.where`.")
    return times.to_numpy(zero_copy_only=False)


def parse_times(column: Column, name: str) -> Column:
    """ISO dates and times as microseconds. One without an offset is in UTC."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)$", r"\1T00")
    text = pc.replace_substring_regex(text, r"^(.{11}[0-9:.]+)( UTC)?$", r"\1Z")
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    remedy = "Write times as 2026-01-08 or 2026-01-08T09:30:00Z. If they are numbers, so must the boundaries be."
    if pc.any(bad := pc.invert(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d[T ]\d\d"))).as_py():
        refuse_values(name, column, bad, "are no ISO times", remedy)
    try:
        return text.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(f"Column {name!r} holds a value that is no ISO time ({error}). {remedy}") from None
