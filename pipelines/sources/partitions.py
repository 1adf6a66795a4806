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
_CANDIDATE_TYPES = (pa.int32(), pa.int64(), pa.float64(), pa.date32())
_SMALLEST_FLOAT = 1e-4  # a smaller one is spelt with an exponent
_FLOAT_LIMIT = 2**31  # a larger number is more likely an id, which a float could not tell from its neighbours
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d)?")
_ESCAPED_BYTE_OF_UTF8 = re.compile(r"(?i)%[89a-f][0-9a-f]")

_JAVA_NUMBER = r"\s*[+-]?(NaN|Infinity|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[dDfF]?)\s*"  # `1d` and `1f` count too
_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d\d:\d\d:\d\d(\.\d+)?"
# What Spark takes for a number or a time when it is left to guess.
_GUESSED_BY_SPARK = re.compile("|".join([_JAVA_NUMBER, _DATE, _TIME_OF_DAY, _TIMESTAMP.pattern]))


@dataclass(frozen=True)
class Partitions:
    """The partition columns of a set of files. Each column has one value for each file, in the order of `locations`."""

    base: str  # the table's folder; the folders above it give no columns
    locations: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(self._escaped_values)

    @cached_property
    def text(self) -> dict[str, list[str | None]]:
        """Each column's values, as they were written."""
        columns = {}
        for name, values in self._escaped_values.items():
            columns[name] = [None if value is None else _unescape(value) for value in values]
        return columns

    def typed(self, zone: str = "UTC") -> dict[str, pa.Array]:
        """Return each column's values as numbers, dates, times or text. `zone` is the time zone of the times."""
        return {name: _with_type(pa.array(values, pa.string()), zone) for name, values in self.text.items()}

    @cached_property
    def names_with_escaped_utf8(self) -> set[str]:
        """The columns with escapes such as %C3%A3, which Spark takes for two letters of Latin-1."""
        names = set()
        for name, values in self._escaped_values.items():
            if any(_ESCAPED_BYTE_OF_UTF8.search(value) for value in values if value):
                names.add(name)
        return names

    def spark_can_read(self, names: Collection[str]) -> bool:
        """Whether Spark can read these columns, if it is told their types and escaped UTF-8 is decoded afterwards."""
        prefixes = [f"{name}=" for name in self.names]
        if not all(_are_regular(folders, prefixes) for folders in set(self._folders)):
            return False
        for name in self.names_with_escaped_utf8.intersection(names):
            if not all(_is_fully_escaped(value) for value in self._escaped_values[name] if value):
                return False
        return True

    @property
    def misread_by_spark(self) -> bool:
        """Whether Spark, left to itself, would give any value another spelling."""
        if self.names_with_escaped_utf8:
            return True
        for column in self.typed().values():
            if column.type == pa.string():
                values = column.drop_null().to_pylist()
                if values and all(_GUESSED_BY_SPARK.fullmatch(value) for value in values):
                    return True
        return False

    @cached_property
    def _folders(self) -> list[tuple[str, ...]]:
        """For each file, the names of the folders between `base` and the file."""
        relative_paths = [location.removeprefix(self.base).strip("/") for location in self.locations]
        return [tuple(path.split("/")[:-1]) for path in relative_paths]

    @cached_property
    def _escaped_values(self) -> dict[str, list[str | None]]:
        """Each column's values, as the folders spell them."""
        columns: dict[str, list[str | None]] = {}
        for file_index, folders in enumerate(self._folders):
            for folder in folders:
                escaped_name, equals_sign, value = folder.partition("=")
                if not escaped_name or not equals_sign:
                    continue
                name = _unescape(escaped_name)
                if name not in columns:
                    columns[name] = [None] * len(self.locations)
                columns[name][file_index] = None if value == NULL_VALUE else value
        return columns


def _are_regular(folders: Sequence[str], prefixes: Sequence[str]) -> bool:
    """Whether a file has what Spark needs: one folder for each column, in order, and no empty value."""
    if len(folders) != len(prefixes):
        return False
    return all(folder.startswith(prefix) and folder != prefix for folder, prefix in zip(folders, prefixes, strict=True))


def _is_fully_escaped(value: str) -> bool:
    """Whether all letters beyond ASCII are escaped, as valid UTF-8."""
    return value.isascii() and unquote(value) == _unescape(value)


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # no writer escapes like this, so the percent sign is part of the value
        return text


def _with_type(text: pa.Array, zone: str) -> pa.Array:
    spellings = text.drop_null().unique().to_pylist()
    if not spellings:
        return text
    for data_type in _CANDIDATE_TYPES:
        with suppress(pa.ArrowInvalid, ValueError, OverflowError):
            values = pa.array(spellings).cast(data_type).to_pylist()
            if all(_is_spelt_as(value, spelling) for value, spelling in zip(values, spellings, strict=True)):
                return text.cast(data_type)
    if all(_TIMESTAMP.fullmatch(spelling) for spelling in spellings):
        with suppress(pa.ArrowInvalid):
            local_times = text.cast(pa.timestamp("us"))
            times = pc.assume_timezone(local_times, zone, ambiguous="earliest", nonexistent="latest")
            return times.cast(pa.timestamp("us", "UTC"))
    return text


def _is_spelt_as(value: object, spelling: str) -> bool:
    if isinstance(value, float):
        is_in_range = value == 0 or _SMALLEST_FLOAT <= abs(value) < _FLOAT_LIMIT
        return is_in_range and str(value) in (spelling, f"{spelling}.0")
    return str(value) == spelling
