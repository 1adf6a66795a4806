"""Guess how a CSV file spells its values: its decimal mark, and its markers for a missing value."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fieldwise.data.columns import is_text
from fieldwise.data.numbers import NO_NUMBER
from jobs.infer_config import patterns
from jobs.infer_config.guesses import CsvGuesses, Guess
from jobs.infer_config.profile import ColumnProfile

# Both sets are in lower case. "none" is left out because a category may well be called that, and because a column of
# numbers takes it for missing without being told.
MARKERS = (set(NO_NUMBER) - {"", "none"}) | {"nan"}
MARKERS_AMONG_NUMBERS = {"-", "--", ".", "missing", "unknown", "nil", "#value!", "#div/0!", "#num!", "#null!"}
_MAX_WORDS_EXAMINED = 3 * len(MARKERS_AMONG_NUMBERS)  # each in lower case, in upper case, and with a capital


def guess_value_spellings(
    options: CsvGuesses, profiles: list[ColumnProfile], label_values: Collection[str]
) -> tuple[CsvGuesses, list[ColumnProfile]]:
    """Add `decimal` and `missing` to the options, and return profiles that read the columns accordingly."""
    columns_with_commas = sum(_shows_decimal_mark(profile, ",") for profile in profiles)
    columns_with_points = sum(_shows_decimal_mark(profile, ".") for profile in profiles)
    # A file is often separated by something else because its writer uses the comma as a decimal mark.
    is_comma_separated = options.sep is not None and options.sep.value == ","
    if columns_with_commas > columns_with_points:
        options = replace(options, decimal=Guess(",", "1,5 is one and a half"))
        profiles = [replace(profile, decimal_mark=",") for profile in profiles]
    elif columns_with_commas > 0 or (columns_with_points == 0 and not is_comma_separated):
        profiles = [_noting_ambiguous_number(profile) for profile in profiles]

    all_markers: set[str] = set()
    for profile in profiles:
        all_markers |= _markers_in(profile)
    markers = sorted(all_markers.difference(label_values))
    if markers:
        options = replace(options, missing=Guess(markers, "in every column; take out any that is a real category"))
        profiles = [replace(profile, markers=markers) for profile in profiles]
    return options, profiles


def _shows_decimal_mark(profile: ColumnProfile, mark: str) -> bool:
    return len(profile.spellings_like(patterns.number_with_decimal_mark(mark))) > 0


def _noting_ambiguous_number(profile: ColumnProfile) -> ColumnProfile:
    """Mark a column in which every point may separate thousands."""
    ambiguous_numbers = profile.spellings_like(patterns.POINT_AND_THREE_DIGITS)
    if len(ambiguous_numbers) == 0 or _shows_decimal_mark(profile, "."):
        return profile  # and not a copy, which would have to compute its measures again
    return replace(profile, ambiguous_number=ambiguous_numbers[0].as_py())


def _markers_in(profile: ColumnProfile) -> set[str]:
    """Return the tokens that `missing` must list for this column to be read as it is meant."""
    if not is_text(profile.column):
        return set()
    tokens = profile.tokens
    is_marker = pc.is_in(pc.utf8_lower(tokens), pa.array(MARKERS, tokens.type))
    markers = set(tokens.filter(is_marker).to_pylist())
    words = tokens.filter(profile.parsed.is_word)[:_MAX_WORDS_EXAMINED].to_pylist()
    has_numbers = np.isfinite(profile.parsed.numbers).any()
    if has_numbers and all(word.lower() in MARKERS_AMONG_NUMBERS for word in words):
        markers.update(words)
    return markers
