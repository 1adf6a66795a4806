"""Find the token that training gave a value which now comes in another type.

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

BOOLEAN_TWINS = {"true": "1", "false": "0", "1": "true", "0": "false"}

# Not a plain whole number, which every type spells alike; nor "12e3", which is more often a hex id.
_OTHER_NUMBER = r"^([+-]?(\d+\.\d*|\.\d+)([eE][+-]?\d{1,3})?|[+-]?\d+[eE][+-]\d{1,3}|(\+|-?0)\d+|-0)$"
_DATE = r"^(\d{4}-\d\d-\d\d([T ].*)?|\d{8}(T.*)?)$"
_UUID = r"^(?i:[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8})$"
_TIME_TOKEN = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{6})?)?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{3,})?)?(Z| UTC|[+-]\d\d(:?\d\d)?)?")
_FRACTION = re.compile(r"-?\d+\.(\d+)")


def _instant(token: str) -> datetime:
    moment = datetime.fromisoformat(token.removesuffix(" UTC"))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class _Reading:
    """How the values of one type are read from tokens."""

    noun: str
    pattern: str  # the tokens that may spell such a value
    parse: Callable[[str], Hashable]
    needs_match: bool = False  # a vocabulary without one such token spells these values in an unknown way

    def value_of(self, token: str) -> Hashable:
        try:
            with np.errstate(over="ignore"):
                return self.parse(token)
        except (ValueError, ArithmeticError):
            return None


_EXACT_NUMBERS = _Reading("numbers", _OTHER_NUMBER, Decimal)
_FLOATS = {
    pa.float64(): _Reading("numbers", _OTHER_NUMBER, float),
    pa.float32(): _Reading("numbers", _OTHER_NUMBER, np.float32),
    pa.float16(): _Reading("numbers", _OTHER_NUMBER, np.float16),
}
_BOOLEANS = _Reading("booleans", "^(true|false|1|0)$", lambda token: token in ("true", "1"), needs_match=True)
_TIMES = _Reading("times", _DATE, _instant, needs_match=True)
_TIMES_OF_DAY = _Reading("times of day", r"^\d\d:\d\d", time.fromisoformat, needs_match=True)
_DURATIONS = _Reading("durations", r"^-?[0-9.]+s$", str, needs_match=True)
_UUIDS = _Reading("UUIDs", _UUID, UUID)


def _reading_of(kind: pa.DataType) -> _Reading | None:
    """None for text, bytes and nulls."""
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return _EXACT_NUMBERS
    if pa.types.is_floating(kind):
        return _FLOATS[kind]
    if pa.types.is_boolean(kind):
        return _BOOLEANS
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _TIMES
    if pa.types.is_time(kind):
        return _TIMES_OF_DAY
    if pa.types.is_duration(kind):
        return _DURATIONS
    return _UUIDS if kind == pa.uuid() else None


def _refuse(name: str, reading: _Reading, reason: str) -> NoReturn:
    raise InputError(f"Column {name!r} came as {reading.noun}, but {reason}. Pass it as text, spelt as in training.")


class VocabularySpellings:
    """For a field with a vocabulary. A value's own token wins; otherwise, the one token of equal value."""

    def __init__(self, name: str, tokens: Sequence[str], markers: Sequence[str]) -> None:
        self._name = name
        self._tokens = tokens
        self._markers = markers
        self._indexes: dict[_Reading, dict[Hashable, list[str]]] = {}

    @cached_property
    def respells_text(self) -> bool:
        """Text is matched as written, unless all categories are booleans or all are times, which JSON cannot hold."""
        return self._are_booleans or self._are_times

    def knows(self, tokens: Iterable[str]) -> bool:
        return self._known.issuperset(tokens)

    def _respell_text(self, token: str) -> str:
        if token in self._known:
            return token
        if self._are_booleans:
            return self._twin(token)
        if self._are_times and _ISO_TIME.fullmatch(token):
            return self._find(token, _TIMES)
        return token

    def respell(self, tokens: Column, kind: pa.DataType) -> Column:
        """`tokens` are those of distinct values of the type `kind`."""
        if is_text_type(kind) and self.respells_text:
            return pa.array(map(self._respell_text, tokens.to_pylist()), tokens.type)
        reading = _reading_of(kind)
        if reading is None or not self._tokens:
            return tokens
        if not (self._index(reading) or reading.needs_match or self._has_booleans):
            return tokens
        found = [token if token in self._known else self._find(token, reading) for token in tokens.to_pylist()]
        return pa.array(found, tokens.type)

    def _find(self, token: str, reading: _Reading) -> str:
        index = self._index(reading)
        if reading.needs_match and not index:
            _refuse(self._name, reading, "no category of the train rows reads as one")
        value = reading.value_of(token)
        if type(value) is float and value not in index and abs(value) < 2**24 and float(np.float32(value)) == value:
            value = float(str(np.float32(value)))  # a float32 that Python has widened: 0.1 became 0.10000000149
        matches = index.get(value, [])
        if len(matches) > 1:
            _refuse(self._name, reading, f"training told {listing(matches)} apart")
        return matches[0] if matches else self._twin(token)

    def _twin(self, token: str) -> str:
        twin = BOOLEAN_TWINS.get(token)
        return twin if twin is not None and twin in self._known else token

    def _index(self, reading: _Reading) -> dict[Hashable, list[str]]:
        """The tokens that spell each value."""
        if reading not in self._indexes:
            tokens = pa.array([*self._tokens, *self._markers], pa.large_string())
            index = defaultdict(list)
            for token in tokens.filter(pc.match_substring_regex(tokens, reading.pattern)).unique().to_pylist():
                if (value := reading.value_of(token)) is not None:
                    index[value].append(token)
            self._indexes[reading] = dict(index)
        return self._indexes[reading]

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(["", *self._tokens, *self._markers])

    @cached_property
    def _has_booleans(self) -> bool:
        return "true" in self._tokens or "false" in self._tokens

    @cached_property
    def _are_booleans(self) -> bool:
        return bool(self._tokens) and all(token in ("true", "false") for token in self._tokens)

    @cached_property
    def _are_times(self) -> bool:
        return bool(self._tokens) and all(map(_TIME_TOKEN.fullmatch, self._tokens))


_BOOLEAN_FORM = "boolean"
_BIT_FORM = "0 or 1"
_FRACTION_FORM = "fraction"
_PADDED_FORM = "fraction padded to "  # followed by the number of decimals
_TIME_FORM = "time in another spelling"
_UUID_FORM = "UUID in another spelling"


def form_of(token: str) -> str | None:
    """What a token shows of how its column spells values, where types differ in that."""
    if token in BOOLEAN_TWINS:
        return _BIT_FORM if token.isdigit() else _BOOLEAN_FORM
    if fraction := _FRACTION.fullmatch(token):
        return f"{_PADDED_FORM}{len(fraction[1])}" if token.endswith("0") else _FRACTION_FORM
    if re.match(_DATE, token) and _TIMES.value_of(token) is not None:
        is_usual = _TIME_TOKEN.fullmatch(token) and not token.endswith((" 00:00:00", ".000000"))
        return None if is_usual else _TIME_FORM
    if re.fullmatch(_UUID, token) and str(UUID(token)) != token:
        return _UUID_FORM
    return None


@dataclass(frozen=True)
class HashedSpellings:
    """For a hashed field, of whose train tokens only the forms are known. Text is hashed as written."""

    name: str
    forms: Sequence[str]

    def respell(self, tokens: Column, kind: pa.DataType) -> Column:
        reading = _reading_of(kind)
        if reading is None or not self.forms or (pa.types.is_integer(kind) and _BOOLEAN_FORM not in self.forms):
            return tokens
        other_form = {_TIMES: _TIME_FORM, _UUIDS: _UUID_FORM}.get(reading)
        if other_form in self.forms and pc.any(pc.not_equal(tokens, "")).as_py():
            _refuse(self.name, reading, "it is hashed, and the train rows spelt them in another way")
        return pa.array([self._respell(token, reading) for token in tokens.to_pylist()], tokens.type)

    def _respell(self, token: str, reading: _Reading) -> str:
        if twin := BOOLEAN_TWINS.get(token):
            return twin if form_of(twin) in self.forms and form_of(token) not in self.forms else token
        fraction = _FRACTION.fullmatch(token)
        if not fraction or f"{_PADDED_FORM}{len(fraction[1])}" in self.forms:
            return token
        if any(form.startswith(_PADDED_FORM) for form in self.forms):
            _refuse(self.name, reading, "it is hashed, and the train rows had another number of decimals")
        return token.rstrip("0") if _FRACTION_FORM in self.forms else token
