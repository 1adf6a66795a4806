r"""Backslashes in CSV files. Spark writes a quote within a value as `\"`, where most other programs write `""`."""

import csv
import io
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fieldwise.errors import InputError

_LARGEST_FIELD_LIMIT = 2**31 - 1
_field_limit_lock = threading.Lock()


class EscapeError(InputError):
    """A file escapes its quotes with backslashes, but its options do not say so."""


@contextmanager
def allowing_long_fields() -> Iterator[None]:
    """Lift the limit that Python's `csv` module puts on a value's length. The whole process shares that limit."""
    with _field_limit_lock:
        original_limit = csv.field_size_limit(_LARGEST_FIELD_LIMIT)
        try:
            yield
        finally:
            csv.field_size_limit(original_limit)


def first_escaped_line(lines: Iterable[str], separator: str, quote: str) -> int | None:
    r"""Return the number of the first line that is malformed unless a backslash escapes its quotes.

    Arrow would silently read `"say \"hi\""` as other text. `"C:\"` is well formed, and does not count.
    """
    lines_of_record: list[str] = []  # a record has several lines if a quoted value holds a line break

    def remembered_lines() -> Iterator[str]:
        for line in lines:
            lines_of_record.append(line)
            yield line

    reader = csv.reader(remembered_lines(), delimiter=separator, quotechar=quote, strict=True)
    with allowing_long_fields():
        while True:
            lines_of_record.clear()
            first_number = reader.line_num + 1
            try:
                next(reader)
            except StopIteration:
                return None
            except csv.Error:
                for number, line in enumerate(lines_of_record, start=first_number):
                    if f"\\{quote}" in line:
                        return number


class UnquotedEscapesDoubled(io.RawIOBase):
    r"""A CSV file's bytes, with each escape character outside of quotes doubled.

    Spark escapes only within quotes, but Arrow expects escapes everywhere, and would drop the backslash of `a\b`.
    """

    def __init__(self, lines: Iterable[bytes], separator: str, quote: str, escape: str) -> None:
        self._quote = quote.encode()
        self._escape = escape.encode()
        parts = {
            b"separator": re.escape(separator.encode()),
            b"quote": re.escape(self._quote),
            b"escape": re.escape(self._escape),
        }
        # A quote opens a value only at the start of a line or after a separator.
        opening_quote = rb"(?<![^%(separator)b\r\n])%(quote)b" % parts
        # Up to the closing quote come ordinary characters, escaped characters and doubled quotes.
        rest_of_value = rb"(?:[^%(quote)b%(escape)b]++|%(escape)b.|%(quote)b%(quote)b)*+%(quote)b" % parts
        parts[b"quoted_value"] = opening_quote + rest_of_value
        self._opening_quote = re.compile(opening_quote)
        self._quoted_value = re.compile(parts[b"quoted_value"], re.DOTALL)
        self._kept_or_doubled = re.compile(
            rb"(?P<kept>%(quoted_value)b|%(escape)b%(quote)b)|(?P<doubled>%(escape)b)" % parts, re.DOTALL
        )
        self._records = self._translated_records(lines)
        self._unread = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = bytearray(self._unread)
        while len(content) < size:
            record = next(self._records, b"")
            if not record:
                break
            content += record
        self._unread = bytes(content[size:])
        return bytes(content[:size])

    def _translated_records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        lines_of_record: list[bytes] = []
        for line in lines:
            lines_of_record.append(line)
            has_quote = self._quote in line
            if len(lines_of_record) > 1 and not has_quote:  # this line cannot close the open quote
                continue
            record = b"".join(lines_of_record)
            if has_quote and self._ends_within_quotes(record):
                continue
            lines_of_record.clear()
            if self._escape in record:
                record = self._kept_or_doubled.sub(rb"\g<kept>\g<doubled>\g<doubled>", record)
            yield record
        yield b"".join(lines_of_record)

    def _ends_within_quotes(self, record: bytes) -> bool:
        outside_of_quoted_values = self._quoted_value.sub(b"", record)
        return self._opening_quote.search(outside_of_quoted_values) is not None
