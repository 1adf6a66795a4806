"""Which of train, valid and test each row belongs to."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fieldwise.config.run_config import Config
from fieldwise.config.settings import SplitSettings
from fieldwise.data.categories import to_choices
from fieldwise.data.columns import Column
from fieldwise.data.hashing import hash_rows, hash_tokens, hash_values, to_unit
from fieldwise.data.name_patterns import is_row_number
from fieldwise.data.split_description import ColumnSplit, HashSplit, SplitDescription, TimeSplit, WindowSplit
from fieldwise.data.times import boundaries_passed
from fieldwise.data.window import Window

# A split's code is its position in `SPLITS`.
SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(len(SPLITS))

# A small table's splits miss their shares by chance, so this many rows too many or too few are never reported.
SLACK_ROWS = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """A rule that assigns rows to splits: by a window of days, a column, a time or a hash."""

    settings: SplitSettings
    columns: list[str]  # those that the rule reads
    by_contents: bool = False  # whether the hash is of the whole row, for want of a key
    window: Window | None = None

    @classmethod
    def of(cls, config: Config, source_columns: Sequence[str]) -> Self:
        if config.window:
            return cls(config.split, [config.window.time], window=Window(config.window))
        return cls.undated(config.split, config.key, config.label, source_columns)

    @classmethod
    def undated(cls, split: SplitSettings, key: list[str], label: str, source_columns: Sequence[str]) -> Self:
        """Return the rule of a config that has no window."""
        named_column = split.column or split.time
        if named_column:
            return cls(split, [named_column])
        hashed_columns = split.hash or key
        if hashed_columns:
            return cls(split, hashed_columns)
        return cls(split, content_columns(source_columns, label), by_contents=True)

    @classmethod
    def from_description(cls, description: SplitDescription, label: str, source_columns: Sequence[str]) -> Self | None:
        """Return the rule that was described, for a table with these columns.

        The result is None for a window, and if the table lacks a column that the rule reads.
        """
        if isinstance(description, WindowSplit):
            return None
        if isinstance(description, HashSplit) and description.hashes_contents:
            settings = SplitSettings(valid=description.valid, test=description.test)
        else:
            settings = SplitSettings.model_validate(description.to_document())
        split = cls.undated(settings, [], label, source_columns)
        return split if set(split.columns) <= set(source_columns) else None

    @property
    def description(self) -> SplitDescription:
        settings = self.settings
        if self.window:
            return self.window.description
        if settings.column:
            return ColumnSplit(column=settings.column)
        if settings.time:
            return TimeSplit.model_validate(settings.model_dump(mode="json"))
        hashed = "all columns but the label" if self.by_contents else self.columns
        return HashSplit(hash=hashed, valid=settings.valid, test=settings.test)

    @property
    def by_hash(self) -> bool:
        return self.settings.by_hash and not self.window

    @property
    def wanted(self) -> list[str]:
        """The splits that should have rows."""
        if self.window:
            has_test = self.window.settings.test_days > 0
        elif self.settings.time:
            has_test = self.settings.test_from is not None
        else:
            has_test = self.settings.test > 0
        return ["train", "valid", "test"] if has_test else ["train", "valid"]

    def check_shares(self, rows: Mapping[str, int]) -> None:
        """Warn if a hash missed the share of a split by more than half, as a hash of few distinct keys can."""
        if not self.by_hash:
            return
        total = sum(rows.values())
        for name, share in (("valid", self.settings.valid), ("test", self.settings.test)):
            expected_rows = share * total
            if abs(rows[name] - expected_rows) > expected_rows / 2 + SLACK_ROWS:
                log.warning(
                    "The %s split has %.0f%% of the rows, not %.0f%%: what is hashed has few distinct values. "
                    "Set `key` or `split.hash` to a column with many.",
                    name,
                    100 * rows[name] / total,
                    100 * share,
                )

    def assign(self, columns: Mapping[str, Column]) -> NDArray[np.int8]:
        """Return `TRAIN`, `VALID` or `TEST` for each row."""
        settings = self.settings
        if self.window:
            return _assign_by_day(self.window, columns[self.window.settings.time])
        if settings.column:
            return _assign_by_name(columns[settings.column], settings.column)
        if settings.time:
            return boundaries_passed(columns[settings.time], settings.time, [settings.valid_from, settings.test_from])
        return self._assign_by_hash(columns)

    def _assign_by_hash(self, columns: Mapping[str, Column]) -> NDArray[np.int8]:
        hash_column = hash_values if self.by_contents else hash_tokens
        positions = to_unit(hash_rows(columns, self.columns, hash_column))
        test_start = 1 - self.settings.test
        valid_start = test_start - self.settings.valid
        return np.searchsorted([valid_start, test_start], positions, side="right").astype(np.int8)


def content_columns(columns: Sequence[str], label: str) -> list[str]:
    """Return the columns to hash for a table without a key.

    All columns count, so that the choice of fields moves no row. The label does not, since it must not decide a row's
    split, and neither does a saved row number.
    """
    return [name for name in columns if name != label and not is_row_number(name)]


def _assign_by_day(window: Window, times: Column) -> NDArray[np.int8]:
    codes = np.full(len(times), TRAIN, np.int8)
    codes[window.is_in(window.days_in("valid"), times)] = VALID
    codes[window.is_in(window.days_in("test"), times)] = TEST
    return codes


def _assign_by_name(column: Column, name: str) -> NDArray[np.int8]:
    codes = {split: code for code, split in enumerate(SPLITS)}
    remedy = "Recode them, or leave them out with `source.where`."
    return to_choices(column, name, codes, remedy).astype(np.int8)
