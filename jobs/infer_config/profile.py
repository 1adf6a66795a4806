"""What can be measured about one column of the sample. The guesses about that column are made from this."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.categories import Tokens, to_tokens
from fieldwise.data.columns import Column, is_text
from fieldwise.data.numbers import read_numbers, to_numbers
from jobs.infer_config import patterns

Mask = NDArray[np.bool_]


class ParsedTokens(NamedTuple):
    """A column's tokens, read as numbers."""

    numbers: NDArray[np.float64]
    is_word: Mask  # neither a number nor missing


@dataclass(frozen=True)
class ColumnProfile:
    """One column. Most of its measures have one entry for each token, that is, for each distinct value."""

    name: str
    column: Column
    markers: Collection[str] = ()  # tokens that stand for a missing value
    decimal_mark: str = "."
    ambiguous_number: str = ""  # a value such as 1.234, if the file leaves it open whether that is over a thousand

    @cached_property
    def tokens(self) -> Column:
        """The token of each distinct value, with "" for one that is missing."""
        tokens, _ = self._tokens_and_indices
        return pc.if_else(pc.is_in(tokens, pa.array(self.markers, tokens.type)), "", tokens)

    @property
    def token_indices(self) -> NDArray[np.intp]:
        """Each row's index among `tokens`."""
        _, indices = self._tokens_and_indices
        return indices

    @cached_property
    def counts(self) -> NDArray[Any]:
        """The number of rows for each token, with 0 for the missing ones."""
        is_present = _to_mask(pc.not_equal(self.tokens, ""))
        return np.where(is_present, np.bincount(self.token_indices), 0)

    @property
    def distinct_count(self) -> int:
        """The number of distinct values that are not missing."""
        return int(np.count_nonzero(self.counts))

    @property
    def present_count(self) -> int:
        """The number of rows that have a value."""
        return int(self.counts.sum())

    @property
    def is_unique(self) -> bool:
        """Whether every row has a value, and no two have the same."""
        return self.distinct_count == len(self.column)

    @cached_property
    def parsed(self) -> ParsedTokens:
        """Each token's number, and whether it is a word. Beside a decimal comma, a number with a point is a word."""
        has_decimal_comma = self.decimal_mark == ","
        text = pc.replace_substring(self.tokens, ",", ".") if has_decimal_comma else self.tokens
        numbers, is_not_a_number = read_numbers(text)
        is_word = _to_mask(is_not_a_number)
        if has_decimal_comma:
            has_point = _to_mask(pc.match_substring(self._spellings, "."))
            is_word = is_word | (has_point & (self.counts > 0))
        return ParsedTokens(numbers.to_numpy(zero_copy_only=False), is_word)

    @cached_property
    def numbers(self) -> NDArray[np.floating]:
        """Each row's number, with NaN for a missing value or for text that is no number."""
        if is_text(self.column):
            return self.parsed.numbers[self.token_indices]
        return to_numbers(self.column, self.name)

    @property
    def finite_numbers(self) -> NDArray[np.floating]:
        return self.numbers[np.isfinite(self.numbers)]

    @property
    def is_named_as_id(self) -> bool:
        return patterns.ID_NAME.search(self.name) is not None

    @property
    def is_named_as_time(self) -> bool:
        """Whether the name suggests the time at which the row's event happened."""
        return bool(patterns.TIME_NAME.search(self.name)) and not patterns.OTHER_EVENT_NAME.search(self.name)

    def matches(self, pattern: str) -> Mask:
        """For each token, whether it matches."""
        return _to_mask(pc.match_substring_regex(self.tokens, pattern))

    def all_values_match(self, pattern: str) -> bool:
        """Whether every token that is not missing matches."""
        return bool(self.counts[self.matches(pattern)].sum() == self.present_count)

    def spellings_like(self, pattern: str) -> Column:
        """Return the distinct values that match as the file spells them, which their tokens may not."""
        return self._spellings.filter(pc.match_substring_regex(self._spellings, pattern))

    @cached_property
    def _tokens_and_indices(self) -> Tokens:
        return to_tokens(self.column, self.name)

    @cached_property
    def _spellings(self) -> Column:
        """Each distinct value as the file spells it. For example, 21.000 has the token 21."""
        row_of_token = np.empty(len(self.tokens), np.intp)
        row_of_token[self.token_indices] = np.arange(len(self.token_indices))
        return pc.utf8_trim_whitespace(self.column.take(row_of_token).cast(pa.string()))


def _to_mask(flags: Column) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
