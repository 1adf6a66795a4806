"""Guess what kind of thing each column holds."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import is_opaque
from fieldwise.data.name_patterns import is_row_number
from jobs.infer_config import patterns
from jobs.infer_config.profile import ColumnProfile
from jobs.infer_config.times import is_time_as_number

MIN_DISTINCT_IDS = 20
MIN_DISTINCT_SHARE_OF_IDS = 0.95
MIN_DISTINCT_DECORATED_NUMBERS = 11  # fewer values such as "$5" and "$10" may well be categories
# A column of numbers has a few stray words if they are at most this share of its distinct values, or of its rows.
STRAY_WORDS_SHARE_OF_VALUES = 0.1
STRAY_WORDS_SHARE_OF_ROWS = 0.01
LARGEST_QUANTITY = 1e15  # whole numbers that are typically larger are ids
_LARGE_FLOAT = 2**24  # from here on, a float32 cannot tell neighbouring integers apart
_ALL_DIFFERENT = "nearly every value is different"


class Kind(Enum):
    """What a column holds. Only the first two can be fields."""

    NUMERIC = auto()
    CATEGORICAL = auto()
    ID = auto()
    TIME = auto()
    UNUSABLE = auto()


@dataclass(frozen=True)
class GuessedColumn:
    """A column and its kind, with the reason where that is not obvious."""

    profile: ColumnProfile
    kind: Kind
    remark: str = ""

    @property
    def name(self) -> str:
        return self.profile.name


def classify(profile: ColumnProfile) -> GuessedColumn:
    """Guess a column's kind from its type and its name, and if those do not tell, from its values."""
    data_type = profile.column.type
    if is_opaque(profile.column):
        return GuessedColumn(profile, Kind.UNUSABLE, f"holds {data_type}")
    if is_row_number(profile.name):
        return GuessedColumn(profile, Kind.UNUSABLE, "unnamed, as a saved row number is")
    if pa.types.is_duration(data_type):
        return GuessedColumn(profile, Kind.UNUSABLE, "a duration; save it as a number, such as seconds")
    if pa.types.is_temporal(data_type) or is_time_as_number(profile):
        return GuessedColumn(profile, Kind.TIME, "a time")
    if pa.types.is_floating(data_type) and np.nanmax(np.abs(profile.numbers), initial=0) >= _LARGE_FLOAT:
        # Such floats may have no tokens, which all the tests below need.
        if profile.is_named_as_id:
            return GuessedColumn(profile, Kind.UNUSABLE, "an id stored as a float")
        return GuessedColumn(profile, Kind.NUMERIC)
    if profile.present_count == 0:
        return GuessedColumn(profile, Kind.UNUSABLE, "always missing")
    if profile.parsed.is_word.any():
        return _classify_words(profile)
    return _classify_numbers(profile)


def _classify_words(profile: ColumnProfile) -> GuessedColumn:
    """Classify a column in which some value is no number."""
    if profile.all_values_match(patterns.ISO_DATE):
        return GuessedColumn(profile, Kind.TIME, "a time")
    if profile.all_values_match(patterns.WRITTEN_DATE):
        return GuessedColumn(profile, Kind.TIME, "a time, but not written as 2026-01-08, so it cannot give the split")
    if profile.all_values_match(patterns.TIME_OF_DAY):
        return GuessedColumn(profile, Kind.TIME, "a time of day")
    if _names_splits(profile):
        return GuessedColumn(profile, Kind.UNUSABLE, "it names splits, but `split.column` needs train, valid and test")
    if _is_meant_as_numbers(profile) and not profile.is_named_as_id:
        is_word = profile.parsed.is_word
        count = profile.counts[is_word].sum()
        example = profile.tokens.filter(is_word)[0].as_py()
        remark = (
            f"numbers, but {count:,} values cannot be read for certain, such as {example!r:.40}. "
            "Correct them, or set `missing` or `decimal`"
        )
        return GuessedColumn(profile, Kind.UNUSABLE, remark)
    if _is_nearly_unique(profile):
        return GuessedColumn(profile, Kind.ID, _ALL_DIFFERENT)
    return GuessedColumn(profile, Kind.CATEGORICAL)


def _classify_numbers(profile: ColumnProfile) -> GuessedColumn:
    """Classify a column in which every value is a number or is missing."""
    values = profile.finite_numbers
    if len(values) == 0:
        return GuessedColumn(profile, Kind.UNUSABLE, "always missing")
    if profile.ambiguous_number:
        remark = (
            f"the point in {profile.ambiguous_number} may separate thousands. If it does, save the numbers without it; "
            "if not, list the column under `numeric`"
        )
        return GuessedColumn(profile, Kind.UNUSABLE, remark)
    has_fractions = (values != values.round()).any()
    if has_fractions:
        return GuessedColumn(profile, Kind.NUMERIC)
    are_codes = (
        profile.is_named_as_id
        or profile.matches(patterns.LEADING_ZERO).any()
        or np.median(np.abs(values)) > LARGEST_QUANTITY
    )
    if _is_nearly_unique(profile) and (are_codes or _is_counter(values)):
        return GuessedColumn(profile, Kind.ID, _ALL_DIFFERENT)
    if are_codes:
        return GuessedColumn(profile, Kind.CATEGORICAL, "numbers that are names")
    return GuessedColumn(profile, Kind.NUMERIC)


def _names_splits(profile: ColumnProfile) -> bool:
    """Whether a column holds "train", "test" and at most one other value."""
    if profile.distinct_count > 3:
        return False
    first_tokens = profile.tokens[:4].to_pylist()  # one of them may be the missing value
    return {"train", "test"} <= {token.lower() for token in first_tokens}


def _is_meant_as_numbers(profile: ColumnProfile) -> bool:
    """Whether a column's words are a few strays among numbers, or numbers in a spelling such as "12 EUR" or "(12)"."""
    is_word = profile.parsed.is_word
    distinct_words = is_word.sum()
    if distinct_words <= STRAY_WORDS_SHARE_OF_VALUES * profile.distinct_count:
        return True
    are_rare = profile.counts[is_word].sum() <= STRAY_WORDS_SHARE_OF_ROWS * profile.present_count
    if are_rare and distinct_words < profile.distinct_count / 2:
        return True
    has_many_values = profile.distinct_count >= MIN_DISTINCT_DECORATED_NUMBERS
    if has_many_values and profile.matches(patterns.DECORATED_NUMBER)[is_word].all():
        return True
    return bool(profile.matches(patterns.ODDLY_SIGNED_NUMBER)[is_word].all())


def _is_nearly_unique(profile: ColumnProfile) -> bool:
    return profile.distinct_count >= max(MIN_DISTINCT_IDS, MIN_DISTINCT_SHARE_OF_IDS * profile.present_count)


def _is_counter(values: NDArray[np.floating]) -> bool:
    """Whether whole numbers fill their range without gaps, or mostly go from row to row by one and the same step."""
    if np.ptp(values) < len(values):
        return True
    steps = np.diff(values)
    return bool((steps == np.median(steps)).mean() > 0.5)
