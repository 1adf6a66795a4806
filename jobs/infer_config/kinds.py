"""What kind of thing each column holds."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fieldwise.data.columns import NO_NUMBER, Column, is_opaque, is_text, read_numbers, to_numbers, to_tokens
from fieldwise.data.field_plan import is_row_number
from fieldwise.data.split import parse_times
from fieldwise.errors import InputError

# A category may well be called "none", so that word is a marker only among numbers, which need not list it.
MARKERS = (set(NO_NUMBER) - {"", "none"}) | {"nan"}
MARKERS_AMONG_NUMBERS = {"-", "--", ".", "missing", "unknown", "nil", "#value!", "#div/0!", "#num!", "#null!"}
MIN_ROWS_FOR_IDS = 20

_ENTITIES = "user|customer|cust|client|member|account|item|order|product|session|device|request|transaction|ad"
_ID_NAME = re.compile(
    rf"(?i:(^|[\W_])(id|uuid|guid|key|idx)|^index|^({_ENTITIES})[\W_]?(id|no|nr))$|[a-z](Id|ID)$|(?i:^id[\W_])"
)
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(ts|dt|ds|date|datetime|timestamp|time|day|created|created_at)($|[\W_]hour$)")
# Dashes and minus signs of other scripts, as word processors and some locales write them.
_SIGN = r"[-+\x{2010}-\x{2015}\x{2212}\x{fe63}\x{ff0b}\x{ff0d}]"
_DIGITS = r"[.,]?\p{Nd}[\p{Nd}.,'\x{2019}\x{66b}\x{66c}\x{ff0e}\p{Zs}]*"
_CURRENCY = r"(\p{Lu}{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|kr\.?|zł|Kč)"
_DECORATED = (
    rf"^\p{{Cf}}?['=]?({_SIGN}|\()?{_CURRENCY}?\p{{Zs}}?{_SIGN}?{_DIGITS}"
    rf"([eE]{_SIGN}?[0-9]+|{_CURRENCY}|[%‰]|CR|DR)?({_SIGN}|\))?$"
)
_ODDLY_SIGNED = rf"^\p{{Cf}}?({_SIGN}\p{{Zs}}?{_DIGITS}|{_DIGITS}[-\x{{2212}}]|\({_DIGITS}\))$"
# The starts of the months' names in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH = (
    r"(jan|jän|ene|gen|feb|fév|fev|mar|mär|mrz|mrt|maa|apr|avr|abr|may|mai|mag|mei|jun|jui|giu|jul|lug|aug|aoû|ago"
    r"|sep|set|oct|okt|ott|out|nov|dec|dez|déc|dic)\pL*\.?"
)
_CLOCK = r"\d\d?:\d\d"
_DAY, _YEAR, _GAP = r"\d\d?(st|nd|rd|th|er|\.)?", r"(\d\d|\d{4})", r"(,? | de |[-/.]?)"
_WRITTEN_DATES = (
    r"\d{1,4}[/.-] ?\d\d?[/.-] ?\d{2,4}",
    f"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",
    rf"{_MONTH}[ /-]+{_DAY}(,? |[-/])({_CLOCK}.* )?{_YEAR}",
    rf"\d{{4}}{_GAP}{_MONTH}{_GAP}{_DAY}",
    r"\d{4} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일]",
    r"\d{8}T\d{4,6}[\d.Z+-]*",
)
_WRITTEN_DATE = rf"(?i)^(\pL+\.?,? )?({'|'.join(_WRITTEN_DATES)})([ ,T]|$)"  # perhaps after the day of the week
_SPREADSHEET_DAYS = (32_874, 73_051)  # 1990 and 2100, as days since 1900
# 1,234 shows no decimal mark, and neither does 1.234: either may be over a thousand.
_WITH_DECIMAL_MARK = r"^[+-]?(\d*[{0}](\d{{1,2}}|\d{{4,}}|\d+[eE][+-]?\d+)|(0?|\d{{4,}})[{0}]\d{{3}})$"

Kind = Literal["numeric", "categorical", "id", "time", "unusable"]


@dataclass(frozen=True)
class ColumnLook:
    name: str
    column: Column
    markers: Collection[str] = ()
    decimal: str = "."
    doubtful: str = ""  # a value such as 1.234, if the file leaves it open that it is over a thousand

    @cached_property
    def _distinct(self) -> tuple[Column, NDArray[np.intp]]:
        return to_tokens(self.column, self.name)

    @cached_property
    def tokens(self) -> Column:
        tokens = self._distinct[0]
        return pc.if_else(pc.is_in(tokens, pa.array(self.markers, tokens.type)), "", tokens)

    @property
    def places(self) -> NDArray[np.intp]:
        return self._distinct[1]

    @cached_property
    def _written(self) -> Column:
        """Each token as the file spells it: the token of 21.000 is 21."""
        rows = np.empty(len(self.tokens), np.intp)
        rows[self.places] = np.arange(len(self.places))
        return pc.utf8_trim_whitespace(self.column.take(rows).cast(pa.string()))

    def _written_like(self, pattern: str) -> Column:
        return self._written.filter(pc.match_substring_regex(self._written, pattern))

    @cached_property
    def counts(self) -> NDArray[Any]:
        """Of each token that is not missing."""
        return np.bincount(self.places) * _mask(pc.not_equal(self.tokens, ""))

    @cached_property
    def _parsed(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each token's number, and whether it is a word."""
        text, is_word = self.tokens, np.zeros(len(self.tokens), bool)
        if self.decimal == ",":
            text, is_word = pc.replace_substring(text, ",", "."), _mask(pc.match_substring(self._written, "."))
        numbers, bad = read_numbers(text)
        return numbers.to_numpy(zero_copy_only=False), (is_word & (self.counts > 0)) | _mask(bad)

    @cached_property
    def numbers(self) -> NDArray[np.floating]:
        return self._parsed[0][self.places] if is_text(self.column) else to_numbers(self.column, self.name)

    @cached_property
    def times(self) -> NDArray[np.int64] | None:
        """Microseconds, if every row has a time."""
        with suppress(InputError, pa.ArrowException):
            if is_text(self.column) or pa.types.is_timestamp(self.column.type) or pa.types.is_date(self.column.type):
                column = self.column
                times = (
                    parse_times(column, self.name)
                    if is_text(column)
                    else column.cast(pa.timestamp("us", "UTC"), safe=False)
                )
                return None if times.null_count else times.cast(pa.int64()).to_numpy()
        return None

    @property
    def is_time_as_number(self) -> bool:
        """Since 1970 in seconds or a finer unit, as 20260108, or as a spreadsheet's 46030; from 1990 on."""
        if pa.types.is_temporal(self.column.type) or not self.is_named_as_time:
            return False
        if not len(values := self.numbers[np.isfinite(self.numbers)]):
            return False
        low, high = values.min(), values.max()
        is_date = low >= 19900101 and high < 21000101 and (values % 100 <= 31).all() and (values % 1e4 <= 1231).all()
        is_date |= _SPREADSHEET_DAYS[0] <= low and high < _SPREADSHEET_DAYS[1]
        return bool(is_date or any(6.3e8 * unit < low <= high < 4.2e9 * unit for unit in (1, 1e3, 1e6, 1e9)))

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        return _mask(pc.match_substring_regex(self.tokens, pattern))

    def shows_decimal_mark(self, mark: str) -> bool:
        return len(self._written_like(_WITH_DECIMAL_MARK.format(mark))) > 0

    def doubting_points(self) -> "ColumnLook":
        """For a file that does not show its decimal mark. A copy starts without caches, so most columns get none."""
        grouped = self._written_like(r"\.\d{3}$")
        return replace(self, doubtful=grouped[0].as_py()) if len(grouped) and not self.shows_decimal_mark(".") else self

    @property
    def is_named_as_id(self) -> bool:
        return bool(_ID_NAME.search(self.name))

    @property
    def is_named_as_time(self) -> bool:
        return bool(_TIME_NAME.search(self.name)) and not re.search("(?i)birth|signup|regist|expir|join", self.name)

    @property
    def is_unique(self) -> bool:
        return bool(np.count_nonzero(self.counts) == len(self.column))

    @property
    def _is_nearly_unique(self) -> bool:
        return bool(np.count_nonzero(self.counts) >= max(MIN_ROWS_FOR_IDS, 0.95 * self.counts.sum()))

    def found_markers(self) -> set[str]:
        """Those that must be listed, for this column to be read as it is meant."""
        if not is_text(self.column):
            return set()
        words = self._parsed[1]
        among_numbers = self.tokens.filter(words)[: len(MARKERS_AMONG_NUMBERS) * 3].to_pylist()
        if np.isfinite(self._parsed[0]).any() and {word.lower() for word in among_numbers} <= MARKERS_AMONG_NUMBERS:
            return set(among_numbers) | self._spellings_of(MARKERS)
        return self._spellings_of(MARKERS)

    def _spellings_of(self, words: set[str]) -> set[str]:
        return set(
            self.tokens.filter(pc.is_in(pc.utf8_lower(self.tokens), pa.array(words, self.tokens.type))).to_pylist()
        )

    @cached_property
    def kind(self) -> tuple[Kind, str]:
        """With the reason, where that is not plain."""
        kind = self.column.type
        if is_opaque(self.column):
            return "unusable", f"holds {kind}"
        if is_row_number(self.name):
            return "unusable", "unnamed, as a saved row number is"
        if pa.types.is_duration(kind):
            return "unusable", "a duration; save it as a number, such as seconds"
        if pa.types.is_temporal(kind):
            return "time", "a time"
        if self.is_time_as_number:
            return "time", "a time"
        if pa.types.is_floating(kind) and np.nanmax(np.abs(self.numbers), initial=0) >= 2**24:
            return self._large_floats()
        if not self.counts.any():
            return "unusable", "always missing"
        return self._words() if self._parsed[1].any() else self._numbers()

    def _large_floats(self) -> tuple[Kind, str]:
        """These cannot be spelt as categories."""
        return ("unusable", "an id stored as a float") if self.is_named_as_id else ("numeric", "")

    def _words(self) -> tuple[Kind, str]:
        words, distinct, present = self._parsed[1], np.count_nonzero(self.counts), self.counts.sum()
        if self.counts[self.matching(r"^\d{4}-\d\d-\d\d")].sum() == present:
            return "time", "a time"
        if self.counts[self.matching(_WRITTEN_DATE)].sum() == present:
            return "time", "a time, but not written as 2026-01-08, so it cannot give the split"
        if self.counts[self.matching(rf"(?i)^{_CLOCK}:\d\d(\.\d+)?( ?[ap]m)?$")].sum() == present:
            return "time", "a time of day"
        if distinct < 4 and {"train", "test"} <= {own.lower() for own in self.tokens[:4].to_pylist()}:
            return "unusable", "it names splits, but `split.column` needs train, valid and test"
        are_few = words.sum() <= 0.1 * distinct or (
            self.counts[words].sum() <= 0.01 * present and 2 * words.sum() < distinct
        )
        are_decorated = distinct > 10 and self.matching(_DECORATED)[words].all()
        are_signed = self.matching(_ODDLY_SIGNED)[words].all()
        if (are_few or are_decorated or are_signed) and not self.is_named_as_id:
            count, example = self.counts[words].sum(), self.tokens.filter(words)[0].as_py()
            return "unusable", (
                f"numbers, but {count:,} values cannot be read for certain, such as {example!r:.40}. "
                "Correct them, or set `missing` or `decimal`"
            )
        if self._is_nearly_unique:
            return "id", "nearly every value is different"
        return "categorical", ""

    def _numbers(self) -> tuple[Kind, str]:
        values = self.numbers[np.isfinite(self.numbers)]
        if not len(values):
            return "unusable", "always missing"
        if self.doubtful:
            return "unusable", (
                f"the point in {self.doubtful} may separate thousands. If it does, save the numbers without it; "
                "if not, list the column under `numeric`"
            )
        if (values != values.round()).any():
            return "numeric", ""
        is_code = self.is_named_as_id or self.matching("^0[0-9]+$").any() or np.median(np.abs(values)) > 1e15
        if self._is_nearly_unique:
            steps = np.diff(values)
            is_counter = np.ptp(values) < len(values) or (steps == np.median(steps)).mean() > 0.5
            if is_code or is_counter:
                return "id", "nearly every value is different"
        return ("categorical", "numbers that are names") if is_code else ("numeric", "")

    def possible_sentinels(self) -> list[float]:
        """An extreme of nothing but nines, far from the next value."""
        values = np.unique(self.numbers[np.isfinite(self.numbers)])
        ends = [(values[0], values[1]), (values[-1], values[-2])] if len(values) > 2 else []
        return [
            float(end) for end, near in ends if re.fullmatch(r"9{3,}", f"{abs(end):.15g}") and abs(end) > 5 * abs(near)
        ]


def _mask(flags: Column) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
