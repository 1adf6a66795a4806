"""Find the token that training gave a value which comes to a service in another type.

Training may have read "007", "1.50" or "2026-01-01T10:00:00Z" from a CSV file, where a service holds 7, 1.5 or a
parsed time. Each class here maps such a value's token to the trained one, or refuses the column by name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import NoReturn
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fieldwise.data.columns import Column, is_text_type
from fieldwise.errors import InputError, listing

# Each token of a boolean, and the other token that the same boolean may have.
BOOLEAN_TWINS = {"true": "1", "false": "0", "1": "true", "0": "false"}

# Numbers that types spell differently. That leaves out plain whole numbers, and "12e3", which is more often a hex id.
_NUMBER_SPELLINGS = (
    r"[+-]?(\d+\.\d*|\.\d+)([eE][+-]?\d{1,3})?",  # 1.50
    r"[+-]?\d+[eE][+-]\d{1,3}",  # 1e-05
    r"(\+|-?0)\d+",  # +7 or 007
    "-0",
)
_NUMBER = f"^({'|'.join(_NUMBER_SPELLINGS)})$"
_DATE = r"^(\d{4}-\d\d-\d\d([T ].*)?|\d{8}(T.*)?)$"
_UUID = r"^(?i:[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8})$"
_TOKEN_OF_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{6})?)?")  # as `to_tokens` spells a parsed time
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{3,})?)?(Z| UTC|[+-]\d\d(:?\d\d)?)?")
_FRACTION = re.compile(r"-?\d+\.(?P<decimals>\d+)")
_LARGE_FLOAT32 = 2**24  # from here on, a float32 cannot tell neighbouring integers apart


@dataclass(frozen=True)
class _TokenParser:
    """Parses tokens as the values of one type, so that two spellings of one value compare as equal."""

    noun: str  # what messages call such values
    pattern: str  # matches the tokens that may spell such a value
    parse: Callable[[str], Hashable]
    # If no trained token matches, training spelt these values in an unknown way, and the column is refused.
    needs_match: bool = False

    def value_of(self, token: str) -> Hashable:
        """Return the value that a token spells, or None if it spells none."""
        try:
            with np.errstate(over="ignore"):
                return self.parse(token)
        except (ValueError, ArithmeticError):
            return None


def _parse_time(token: str) -> datetime:
    moment = datetime.fromisoformat(token.removesuffix(" UTC"))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _parse_boolean(token: str) -> bool:
    return token in ("true", "1")


_EXACT_NUMBERS = _TokenParser("numbers", _NUMBER, Decimal)
_FLOATS_BY_TYPE = {
    pa.float64(): _TokenParser("numbers", _NUMBER, float),
    pa.float32(): _TokenParser("numbers", _NUMBER, np.float32),
    pa.float16(): _TokenParser("numbers", _NUMBER, np.float16),
}
_BOOLEANS = _TokenParser("booleans", "^(true|false|1|0)$", _parse_boolean, needs_match=True)
_TIMES = _TokenParser("times", _DATE, _parse_time, needs_match=True)
_TIMES_OF_DAY = _TokenParser("times of day", r"^\d\d:\d\d", time.fromisoformat, needs_match=True)
_DURATIONS = _TokenParser("durations", r"^-?[0-9.]+s$", str, needs_match=True)
_UUIDS = _TokenParser("UUIDs", _UUID, UUID)


def _parser_for(data_type: pa.DataType) -> _TokenParser | None:
    """Return the parser for the values of a type. Text, bytes and nulls have none."""
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        return _EXACT_NUMBERS
    if pa.types.is_floating(data_type):
        return _FLOATS_BY_TYPE[data_type]
    if pa.types.is_boolean(data_type):
        return _BOOLEANS
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return _TIMES
    if pa.types.is_time(data_type):
        return _TIMES_OF_DAY
    if pa.types.is_duration(data_type):
        return _DURATIONS
    if data_type == pa.uuid():
        return _UUIDS
    return None


def _refuse(name: str, parser: _TokenParser, reason: str) -> NoReturn:
    raise InputError(f"Column {name!r} came as {parser.noun}, but {reason}. Pass it as text, spelt as in training.")


class VocabularySpellings:
    """Respells the tokens of a field that has a vocabulary.

    A token that the vocabulary has stays as it is. Any other becomes the one trained token of equal value, if there is
    one. `markers` are the tokens that stand for a missing value.
    """

    def __init__(self, name: str, tokens: Sequence[str], markers: Sequence[str]) -> None:
        self._name = name
        self._tokens = tokens
        self._markers = markers
        self._tokens_by_value_cache: dict[_TokenParser, dict[Hashable, list[str]]] = {}

    @cached_property
    def respells_text(self) -> bool:
        """Whether even text is respelt.

        Text is matched as written, unless all categories are booleans or all are times. A service that receives JSON
        often has those only as text.
        """
        return self._are_all_booleans or self._are_all_times

    def knows(self, tokens: Iterable[str]) -> bool:
        """Whether each of these tokens is in the vocabulary or stands for a missing value."""
        return self._known_tokens.issuperset(tokens)

    def respell(self, tokens: Column, data_type: pa.DataType) -> Column:
        """Return the trained spellings of `tokens`, which are those of distinct values of the type `data_type`."""
        if is_text_type(data_type) and self.respells_text:
            return pa.array([self._respell_text(token) for token in tokens.to_pylist()], tokens.type)
        parser = _parser_for(data_type)
        if parser is None or not self._tokens:
            return tokens
        may_differ = self._tokens_by_value(parser) or parser.needs_match or self._has_booleans
        if not may_differ:
            return tokens
        respelt = [
            token if token in self._known_tokens else self._token_of_equal_value(token, parser)
            for token in tokens.to_pylist()
        ]
        return pa.array(respelt, tokens.type)

    def _respell_text(self, token: str) -> str:
        if token in self._known_tokens:
            return token
        if self._are_all_booleans:
            return self._known_twin_or_same(token)
        if self._are_all_times and _ISO_TIME.fullmatch(token):
            return self._token_of_equal_value(token, _TIMES)
        return token

    def _token_of_equal_value(self, token: str, parser: _TokenParser) -> str:
        """Return the trained token that spells the same value, or `token` itself if there is none."""
        tokens_by_value = self._tokens_by_value(parser)
        if parser.needs_match and not tokens_by_value:
            _refuse(self._name, parser, "no category of the train rows reads as one")
        value = parser.value_of(token)
        if type(value) is float and value not in tokens_by_value:
            value = _undo_widening(value)
        matches = tokens_by_value.get(value, [])
        if len(matches) > 1:
            _refuse(self._name, parser, f"training told {listing(matches)} apart")
        return matches[0] if matches else self._known_twin_or_same(token)

    def _known_twin_or_same(self, token: str) -> str:
        twin = BOOLEAN_TWINS.get(token)
        if twin is not None and twin in self._known_tokens:
            return twin
        return token

    def _tokens_by_value(self, parser: _TokenParser) -> dict[Hashable, list[str]]:
        """Return the trained tokens that spell each value of one type."""
        if parser not in self._tokens_by_value_cache:
            tokens = pa.array([*self._tokens, *self._markers], pa.large_string())
            candidates = tokens.filter(pc.match_substring_regex(tokens, parser.pattern)).unique()
            tokens_by_value = defaultdict(list)
            for token in candidates.to_pylist():
                value = parser.value_of(token)
                if value is not None:
                    tokens_by_value[value].append(token)
            self._tokens_by_value_cache[parser] = dict(tokens_by_value)
        return self._tokens_by_value_cache[parser]

    @cached_property
    def _known_tokens(self) -> frozenset[str]:
        return frozenset(["", *self._tokens, *self._markers])

    @cached_property
    def _has_booleans(self) -> bool:
        return "true" in self._tokens or "false" in self._tokens

    @cached_property
    def _are_all_booleans(self) -> bool:
        return bool(self._tokens) and all(token in ("true", "false") for token in self._tokens)

    @cached_property
    def _are_all_times(self) -> bool:
        return bool(self._tokens) and all(_TOKEN_OF_TIME.fullmatch(token) for token in self._tokens)


def _undo_widening(value: float) -> float:
    """Turn a float32 that Python has widened back into the number that it was written as: 0.10000000149 into 0.1."""
    if abs(value) < _LARGE_FLOAT32 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value


# The forms that a hashed field records of its train tokens. Stored statistics hold these words.
_BOOLEAN_FORM = "boolean"
_BIT_FORM = "0 or 1"
_FRACTION_FORM = "fraction"
_PADDED_FORM_PREFIX = "fraction padded to "  # followed by the number of decimals
_TIME_FORM = "time in another spelling"
_UUID_FORM = "UUID in another spelling"
_UNUSUAL_FORM_BY_PARSER = {_TIMES: _TIME_FORM, _UUIDS: _UUID_FORM}


def form_of(token: str) -> str | None:
    """Return what a token shows about how its column spells values, or None if every type would spell it alike."""
    if token in BOOLEAN_TWINS:
        return _BIT_FORM if token.isdigit() else _BOOLEAN_FORM
    if fraction := _FRACTION.fullmatch(token):
        return _padded_form(fraction) if token.endswith("0") else _FRACTION_FORM
    if re.match(_DATE, token) and _TIMES.value_of(token) is not None:
        is_usual = _TOKEN_OF_TIME.fullmatch(token) and not token.endswith((" 00:00:00", ".000000"))
        return None if is_usual else _TIME_FORM
    if re.fullmatch(_UUID, token) and str(UUID(token)) != token:
        return _UUID_FORM
    return None


def _padded_form(fraction: re.Match[str]) -> str:
    return f"{_PADDED_FORM_PREFIX}{len(fraction['decimals'])}"


@dataclass(frozen=True)
class HashedSpellings:
    """Respells the tokens of a hashed field, which keeps only the forms of its train tokens. Text stays as written."""

    name: str
    forms: Sequence[str]

    def respell(self, tokens: Column, data_type: pa.DataType) -> Column:
        """Return the trained spellings of `tokens`, which are those of distinct values of the type `data_type`."""
        parser = _parser_for(data_type)
        if parser is None or not self.forms:
            return tokens
        if pa.types.is_integer(data_type) and _BOOLEAN_FORM not in self.forms:
            return tokens
        was_spelt_otherwise = _UNUSUAL_FORM_BY_PARSER.get(parser) in self.forms
        if was_spelt_otherwise and pc.any(pc.not_equal(tokens, "")).as_py():
            _refuse(self.name, parser, "it is hashed, and the train rows spelt them in another way")
        return pa.array([self._respell_token(token, parser) for token in tokens.to_pylist()], tokens.type)

    def _respell_token(self, token: str, parser: _TokenParser) -> str:
        if twin := BOOLEAN_TWINS.get(token):
            trained_only_as_twin = form_of(twin) in self.forms and form_of(token) not in self.forms
            return twin if trained_only_as_twin else token
        fraction = _FRACTION.fullmatch(token)
        if fraction is None or _padded_form(fraction) in self.forms:
            return token
        if any(form.startswith(_PADDED_FORM_PREFIX) for form in self.forms):
            _refuse(self.name, parser, "it is hashed, and the train rows had another number of decimals")
        return token.rstrip("0") if _FRACTION_FORM in self.forms else token
