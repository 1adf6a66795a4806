"""The columns that folder names give, as in `clicks/day=2026-01-08/city=S%C3%A3o%20Paulo/part.parquet`."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
# A column gets the first type that spells every value as its folder does. `007` and `2.10` therefore stay text.
_TYPES = (pa.int32(), pa.int64(), pa.float64(), pa.date32())
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d)?")
_ESCAPED_BYTE_OF_UTF8 = re.compile(r"(?i)%[89a-f][0-9a-f]")
# What Spark takes for a number or a time when it is left to guess. To Java, `1d` and `1f` are numbers.
_GUESSED_BY_SPARK = re.compile(
    r"\s*[+-]?(NaN|Infinity|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[dDfF]?)\s*|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d(\.\d+)?"
    f"|{_TIMESTAMP.pattern}"
)


@dataclass(frozen=True)
class Partitions:
    base: str  # the table's folder. Those above it give no columns
    locations: Sequence[str]

    @cached_property
    def _folders(self) -> list[list[str]]:
        return [location.removeprefix(self.base).strip("/").split("/")[:-1] for location in self.locations]

    @cached_property
    def _spellings(self) -> dict[str, list[str | None]]:
        """Each column's value for each file, still escaped."""
        columns: dict[str, list[str | None]] = {}
        for index, folders in enumerate(self._folders):
            for folder in folders:
                name, is_pair, value = folder.partition("=")
                if not name or not is_pair:
                    continue
                if (name := _unescape(name)) not in columns:
                    columns[name] = [None] * len(self.locations)
                columns[name][index] = None if value == NULL_VALUE else value
        return columns

    @property
    def names(self) -> list[str]:
        return list(self._spellings)

    @cached_property
    def text(self) -> dict[str, list[str | None]]:
        """Each column's value for each file, as it was written."""
        return {name: [value and _unescape(value) for value in values] for name, values in self._spellings.items()}

    def typed(self, zone: str = "UTC") -> dict[str, pa.Array]:
        """Like `text`, but numbers, dates and times have their types. `zone` is that of the times."""
        return {name: _typed(pa.array(values, pa.string()), zone) for name, values in self.text.items()}

    @cached_property
    def escaped_utf8(self) -> set[str]:
        """The columns with escapes such as %C3%A3, which Spark takes for two letters of Latin-1."""
        return {
            name
            for name, values in self._spellings.items()
            if any(_ESCAPED_BYTE_OF_UTF8.search(value) for value in filter(None, values))
        }

    def suit_spark(self, names: Collection[str]) -> bool:
        """Whether Spark can find these columns, if it is told their types and `escaped_utf8` is decoded afterwards."""
        levels = [f"{name}=" for name in self.names]
        for folders in set(map(tuple, self._folders)):
            is_regular = len(folders) == len(levels) and all(map(str.startswith, folders, levels))
            if not is_regular or any(folder in levels for folder in folders):  # Spark refuses an empty value
                return False
        to_decode = [value for name in self.escaped_utf8 & set(names) for value in self._spellings[name] if value]
        return all(value.isascii() and unquote(value) == _unescape(value) for value in to_decode)

    @property
    def misread_by_spark(self) -> bool:
        """Whether Spark, left to itself, would give any value another spelling."""
        text = [values.drop_null().to_pylist() for values in self.typed().values() if values.type == pa.string()]
        return bool(self.escaped_utf8) or any(
            values and all(map(_GUESSED_BY_SPARK.fullmatch, values)) for values in text
        )


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # no writer escapes like this, so the percent sign is part of the value
        return text


def _typed(text: pa.Array, zone: str) -> pa.Array:
    distinct = text.drop_null().unique().to_pylist()
    if not distinct:
        return text
    for kind in _TYPES:
        with suppress(pa.ArrowInvalid, ValueError, OverflowError):
            values = pa.array(distinct).cast(kind).to_pylist()
            if all(map(_is_spelt_as, values, distinct)):
                return text.cast(kind)
    if all(map(_TIMESTAMP.fullmatch, distinct)):
        with suppress(pa.ArrowInvalid):
            times = pc.assume_timezone(text.cast(pa.timestamp("us")), zone, ambiguous="earliest", nonexistent="latest")
            return times.cast(pa.timestamp("us", "UTC"))
    return text


def _is_spelt_as(value: object, text: str) -> bool:
    if isinstance(value, float):
        # Larger floats cannot tell ids apart, and smaller ones are spelt with an exponent.
        return (value == 0 or 1e-4 <= abs(value) < 2**31) and str(value) in (text, f"{text}.0")
    return str(value) == text
