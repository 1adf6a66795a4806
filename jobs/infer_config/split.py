"""Guess how to split the rows: by a column that names the splits, or else by time, or else by a hash."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import is_text
from fieldwise.data.split import SPLITS, TEST, TRAIN, VALID, Split
from fieldwise.errors import InputError
from jobs.infer_config.guesses import Guess, SplitKeys
from jobs.infer_config.kinds import GuessedColumn, Kind
from jobs.infer_config.profile import ColumnProfile
from jobs.infer_config.sample import Sample
from jobs.infer_config.times import is_time_as_number, microseconds_of

# For a split by a hash, the smallest shares are tried first. A small table may need larger ones.
VALID_SHARES = (0.1, 0.2, 0.3, 0.4)
TEST_SHARES = (0.1, 0.2, 0.3)
TIME_QUANTILES = (0.8, 0.9)  # where the valid rows and the test rows start
_MAX_SPELLINGS_OF_SPLITS = 9  # each of the three names in lower case, in upper case, and with a capital


def guess_split(
    sample: Sample, columns: Sequence[GuessedColumn], labels: NDArray[np.float32], key: list[str]
) -> Guess[SplitKeys]:
    """Return the first candidate that leaves both labels in train and in valid, and some rows in test.

    A column that names the splits is the user's own choice, and is taken as it is.
    """
    for candidate in _candidates(sample, columns, has_key=bool(key)):
        split = Split.undated(candidate.value.to_settings(), key, sample.label, sample.rows.column_names)
        split_of_row = split.assign(sample.rows)
        if candidate.value.column or _is_usable(split_of_row, labels):
            return candidate
    raise InputError(
        f"{sample.rows_read:,} rows are too few or too alike to leave both labels in train and in valid. Add rows; "
        "or, since equal rows go to the same side, a column `id` that numbers them."
    )


def _is_usable(split_of_row: NDArray[np.integer], labels: NDArray[np.float32]) -> bool:
    for split in (TRAIN, VALID):
        if len(np.unique(labels[split_of_row == split])) != 2:
            return False
    return bool((split_of_row == TEST).any())


def _candidates(sample: Sample, columns: Sequence[GuessedColumn], has_key: bool) -> Iterator[Guess[SplitKeys]]:
    for column in columns:
        if keys := _split_by_column(column.profile):
            yield Guess(keys, "it names the splits")
    if sample.has_read_all:  # otherwise the newest rows may not have been seen
        for column in columns:
            is_time_of_row = column.kind is Kind.TIME and column.profile.is_named_as_time
            keys = _split_by_time(column.profile) if is_time_of_row else None
            if keys:
                yield Guess(keys, "the newest fifth is held out, as a model meets the future")
    hashed = "the key" if has_key else "each row's contents"
    for test in TEST_SHARES:
        for valid in VALID_SHARES:
            yield Guess(SplitKeys(valid=valid, test=test), f"by a hash of {hashed}")


def _split_by_column(profile: ColumnProfile) -> SplitKeys | None:
    if not is_text(profile.column) or len(profile.tokens) > _MAX_SPELLINGS_OF_SPLITS:
        return None
    values = {token.lower() for token in profile.tokens.to_pylist()}
    if values == set(SPLITS):
        return SplitKeys(column=profile.name)
    if values == {"train", "valid"}:
        return SplitKeys(column=profile.name, test=0)
    return None


def _split_by_time(profile: ColumnProfile) -> SplitKeys | None:
    """Give the boundaries as ISO text, or as numbers if the column holds its times as numbers."""
    microseconds = microseconds_of(profile)
    if microseconds is not None:
        seconds = np.quantile(microseconds // 1_000_000, TIME_QUANTILES, method="higher").tolist()
        valid_from, test_from = (f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}" for second in seconds)
    elif is_time_as_number(profile) and np.isfinite(profile.numbers).all():
        valid_from, test_from = np.quantile(profile.numbers, TIME_QUANTILES, method="higher").astype(np.int64).tolist()
    else:
        return None
    if valid_from >= test_from:
        return None
    return SplitKeys(time=profile.name, valid_from=valid_from, test_from=test_from)
