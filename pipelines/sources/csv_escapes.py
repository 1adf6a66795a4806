"""Quotes that follow a backslash, as Spark writes them, where other programs double them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from fieldwise.errors import InputError


class EscapeError(InputError):
    """The file has such quotes, but its options do not say so."""


def first_escaped_line(lines: Iterable[str], separator: str, quote: str) -> int | None:
    r"""The number of the first line that is malformed unless a backslash escapes its quotes.

    Arrow would read `"say \"hi\""` as other text without a word. `"C:\"` is well formed, and does not count.
    """
    record: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(remembered(), delimiter=separator, quotechar=quote, strict=True)
    while True:
        record.clear()
        try:
            if next(reader, None) is None:
                return None
        except csv.Error:
            for index, line in enumerate(record):
                if f"\\{quote}" in line:
                    return reader.line_num - len(record) + index + 1


class UnquotedEscapesDoubled(io.RawIOBase):
    """Spark escapes only within quotes, but Arrow expects it everywhere, and would drop the backslash of `a\\b`."""

    def __init__(self, lines: Iterable[bytes], separator: str, quote: str, escape: str) -> None:
        self._quote, self._escape = quote.encode(), escape.encode()
        s, q, e = (re.escape(character.encode()) for character in (separator, quote, escape))
        opening = rb"(?<![^%b\r\n])%b" % (s, q)
        quoted = rb"%b(?:[^%b%b]++|%b.|%b%b)*+%b" % (opening, q, e, e, q, q, q)
        self._quoted, self._opening = re.compile(quoted, re.DOTALL), re.compile(opening)
        self._kept_or_doubled = re.compile(rb"(%b|%b%b)|(%b)" % (quoted, e, q, e), re.DOTALL)
        self._records, self._rest = self._translate(lines), b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = bytearray(self._rest)
        while len(content) < size and (record := next(self._records, b"")):
            content += record
        self._rest = bytes(content[size:])
        return bytes(content[:size])

    def _translate(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        pending: list[bytes] = []  # the lines of a record with a line break in quotes
        for line in lines:
            pending.append(line)
            has_quote = self._quote in line
            if len(pending) > 1 and not has_quote:
                continue
            record = b"".join(pending)
            if has_quote and self._opening.search(self._quoted.sub(b"", record)):
                continue
            pending.clear()
            yield self._kept_or_doubled.sub(rb"\1\2\2", record) if self._escape in record else record
        yield b"".join(pending)
