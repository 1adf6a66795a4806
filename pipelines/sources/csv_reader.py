"""One CSV file as Arrow batches. Arrow stops at a malformed row, where Spark's reader would guess."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fieldwise.config.settings import CsvOptions
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError
from pipelines.sources.compression import open_decompressed
from pipelines.sources.csv_cells import QUOTES_REMEDY, check_for_stray_quotes, convert_cells
from pipelines.sources.csv_escapes import EscapeError, UnquotedEscapesDoubled, first_escaped_line

SEPARATORS = ",;\t|"
HEADER_BYTES = 1 << 20
BLOCK_BYTES = 16 << 20
_TSV_NAME = re.compile(r"(?i)\.tsv(\.\w+)?$")


def header_names(cells: list[str]) -> list[str]:
    """Return the names that a header's cells give. An empty cell is named as pandas names it."""
    return [cell.strip() or f"Unnamed: {index}" for index, cell in enumerate(cells)]


@dataclass(frozen=True)
class CsvFile:
    """A CSV file and the options with which it was saved. Every error that reading it raises names the file."""

    location: str
    options: CsvOptions

    @property
    def separator(self) -> str:
        if self.options.sep:
            return self.options.sep
        return "\t" if _TSV_NAME.search(self.location) else ","

    @cached_property
    def columns(self) -> list[str]:
        """The columns' names: those in the options, or those in the header, or else _c0, _c1 and so on."""
        first_row = self._first_row()
        if len(first_row) == 1:
            other_separator = re.search(f"[{SEPARATORS}]", first_row[0])
            if other_separator:
                raise InputError(
                    f"{self.location} reads as one column. Set `source.options.sep` to {other_separator[0]!r}."
                )
        if given := self.options.columns:
            if len(given) != len(first_row):
                raise InputError(
                    f"{self.location} has {len(first_row)} columns, but `source.options.columns` names {len(given)}."
                )
            return given
        if not self.options.header:
            return [f"_c{index}" for index in range(len(first_row))]
        if any("\N{REPLACEMENT CHARACTER}" in name for name in first_row):
            raise InputError(
                f"{self.location} is not {self.options.encoding} text. Set `encoding` under `source.options`."
            )
        return header_names(first_row)

    @property
    def starts_with_escapes(self) -> bool:
        """Whether the start of the file has an escape character that Arrow, left to itself, would misread."""
        options = self.options
        start = self._start.encode()
        if options.quote and options.escape:
            if options.escape not in self._start:
                return False
            # Doubling every character would at most double the length.
            return self._with_escapes_for_arrow(pa.BufferReader(start)).read(2 * len(start)) != start
        if self._escaped_quote not in start:
            return False
        return self._first_escaped_line(io.StringIO(self._start)) is not None

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Read the columns of `schema`, which are text or float64."""
        require_columns(schema.names, self.columns, self.location)
        end_line = _EndLine(self.separator, len(self.columns))
        with self._naming_errors(), self._open_as_utf8() as file:
            stream = _WatchedStream(self._with_escapes_for_arrow(file), self._escaped_quote, end_line.content)
            with self._checking_escapes(stream):
                batches = self._parse(stream, len(self.columns), end_line.on_invalid_row)
                yield from self._convert(batches, schema)
                if not end_line.was_reached:
                    raise InputError(f"a quote is never closed. {QUOTES_REMEDY}")

    def _convert(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Turn batches of all the file's cells, the header included, into batches of `schema`."""
        options = self.options
        index_of = {name: index for index, name in enumerate(self.columns)}
        # A user who sets `quote` has confirmed that the quotes are right.
        checks_quotes = "quote" not in options.model_fields_set
        starts_with_header = options.header
        for batch in batches:
            if starts_with_header:
                batch = batch.slice(1)
                starts_with_header = False
            if options.skip_empty_rows:
                batch = batch.filter(pc.coalesce(*batch.columns).is_valid())
            cells = batch.columns
            if checks_quotes:
                check_for_stray_quotes(self.columns, cells, self.separator)
            columns = [convert_cells(cells[index_of[field.name]], field, options) for field in schema]
            if columns:
                yield pa.RecordBatch.from_arrays(columns, schema=schema)
            else:
                yield batch.select([])  # keeps the number of rows

    @cached_property
    def _start(self) -> str:
        """The start of the file as text. It may end within a line, or even within a character."""
        with self._naming_errors(), self._open_as_utf8() as stream:
            return bytes(stream.read(HEADER_BYTES)).decode(errors="replace") + "\n"

    def _first_row(self) -> list[str]:
        start = pa.BufferReader(self._start.encode())
        with self._naming_errors():
            reader = self._parse(self._with_escapes_for_arrow(start), None, on_invalid_row=lambda row: "skip")
            return list(reader.schema.names)

    @contextmanager
    def _open_as_utf8(self) -> Iterator[pa.NativeFile]:
        with open_decompressed(self.location) as stream:
            yield pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"In {self.location}: {error}") from None
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"Cannot read {self.location} as CSV: {cause:.200}. "
                "Correct the file, or set `sep`, `quote`, `escape`, `encoding` or `skip_rows` under `source.options`."
            ) from None

    def _parse(
        self, stream: pa.NativeFile, column_count: int | None, on_invalid_row: Callable[[csv.InvalidRow], str]
    ) -> csv.CSVStreamingReader:
        """Given a `column_count`, read every line as a row of bytes. Without one, the first line gives the names."""
        options = self.options
        names = [str(index) for index in range(column_count or 0)]
        read_options = csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, skip_rows=options.skip_rows, column_names=names
        )
        parse_options = csv.ParseOptions(
            delimiter=self.separator,
            quote_char=options.quote or False,
            escape_char=options.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid_row,
        )
        convert_options = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()), null_values=[""], strings_can_be_null=True
        )
        return csv.open_csv(stream, read_options, parse_options, convert_options)

    def _with_escapes_for_arrow(self, stream: pa.NativeFile) -> pa.NativeFile:
        options = self.options
        if not options.quote or not options.escape or options.quote == options.escape:
            return stream
        return UnquotedEscapesDoubled(io.BufferedReader(stream), self.separator, options.quote, options.escape)

    @property
    def _escaped_quote(self) -> bytes:
        return f"\\{self.options.quote}".encode()

    @contextmanager
    def _checking_escapes(self, stream: "_WatchedStream") -> Iterator[None]:
        """After the block, refuse a file that has undeclared escapes.

        That also replaces any error about the data, since such escapes are the likely cause of it. The check reads the
        file again, so it runs only if a backslash before a quote was seen.
        """
        try:
            yield
        except (InputError, pa.ArrowInvalid):
            if stream.has_seen_pair:
                self._refuse_undeclared_escapes()
            raise
        if stream.has_seen_pair:
            self._refuse_undeclared_escapes()

    def _refuse_undeclared_escapes(self) -> None:
        with self._open_as_utf8() as stream:
            lines = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="")
            line_number = self._first_escaped_line(lines)
        if line_number is not None:
            raise EscapeError(
                f"line {line_number:,} has a backslash before a quote, as Spark writes them. "
                "Set `source.options.escape` to '\\'."
            )

    def _first_escaped_line(self, lines: Iterable[str]) -> int | None:
        """Return the number of the first line with an undeclared escape, counted from the top of the file."""
        options = self.options
        if options.escape or not options.quote:
            return None
        line_number = first_escaped_line(islice(lines, options.skip_rows, None), self.separator, options.quote)
        return None if line_number is None else options.skip_rows + line_number


class _EndLine:
    """A line that is appended to a file, to find a quote that is never closed.

    Arrow lets such a quote swallow all the remaining lines, and then it never reaches this one. The line has one cell
    too many, so that Arrow reports it as an invalid row.
    """

    def __init__(self, separator: str, column_count: int) -> None:
        self._text = "\x00" + separator * column_count
        self.content = f"\n{self._text}\n".encode()
        self.was_reached = False

    def on_invalid_row(self, row: csv.InvalidRow) -> str:
        """Tell Arrow what to do with a row that has the wrong number of cells."""
        if row.text == self._text:
            self.was_reached = True
            return "skip"
        is_blank = not row.text.strip(" ")
        return "skip" if is_blank else "error"


class _WatchedStream(io.RawIOBase):
    """A stream followed by `suffix`. It notes whether the stream holds `pair`, which is two bytes in a row."""

    def __init__(self, stream: pa.NativeFile, pair: bytes, suffix: bytes) -> None:
        self._stream = stream
        self._pair = pair
        self._suffix = io.BytesIO(suffix)
        self._last_byte = b""  # a pair may lie across two reads
        self.has_seen_pair = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = bytes(self._stream.read(size))
        # The search for one byte is many times faster, and nearly always fails.
        first_byte = self._pair[:1]
        may_hold_pair = first_byte in content or self._last_byte == first_byte
        if may_hold_pair and self._pair in self._last_byte + content:
            self.has_seen_pair = True
        self._last_byte = content[-1:]
        return content + self._suffix.read(size - len(content))
