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
from fieldwise.data.columns import refuse_values, require_columns, to_numbers
from fieldwise.errors import InputError
from fieldwise.store import storage
from pipelines.sources.csv_escapes import EscapeError, UnquotedEscapesDoubled, first_escaped_line

SEPARATORS = ",;\t|"
HEADER_BYTES = 1 << 20
BLOCK_BYTES = 16 << 20
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_NO_QUOTES = "Correct it, or set `source.options.quote: null` if the file quotes nothing."


@contextmanager
def open_bytes(location: str) -> Iterator[pa.NativeFile]:
    """Decompressed, if the name says so."""
    codec = _CODECS.get(location.rpartition(".")[2].lower())
    with storage.open_stream(location) as file, pa.input_stream(file, codec) as stream:
        yield stream


def header_names(cells: list[str]) -> list[str]:
    return [name.strip() or f"Unnamed: {place}" for place, name in enumerate(cells)]


@dataclass(frozen=True)
class CsvFile:
    location: str
    options: CsvOptions

    @property
    def separator(self) -> str:
        return self.options.sep or ("\t" if re.search(r"(?i)\.tsv(\.\w+)?$", self.location) else ",")

    @cached_property
    def _start(self) -> str:
        with self._open() as stream:
            return bytes(stream.read(HEADER_BYTES)).decode(errors="replace") + "\n"  # the cut may split a character

    @cached_property
    def columns(self) -> list[str]:
        start = pa.BufferReader(self._start.encode())
        with self._naming_errors():
            first = self._parse(self._for_arrow(start), None, lambda row: "skip").schema.names
        if len(first) == 1 and (other := re.search(f"[{SEPARATORS}]", first[0])):
            raise InputError(f"{self.location} reads as one column. Set `source.options.sep` to {other[0]!r}.")
        if given := self.options.columns:
            if len(given) != len(first):
                raise InputError(
                    f"{self.location} has {len(first)} columns, but `source.options.columns` names {len(given)}."
                )
            return given
        if not self.options.header:
            return [f"_c{place}" for place in range(len(first))]
        if any("\ufffd" in name for name in first):
            raise InputError(
                f"{self.location} is not {self.options.encoding} text. Set `encoding` under `source.options`."
            )
        return header_names(first)

    @property
    def starts_with_escapes(self) -> bool:
        """Whether its start has one that Arrow alone would misread."""
        options = self.options
        if options.quote and options.escape:
            start = self._start.encode()
            return (
                options.escape in self._start and self._for_arrow(pa.BufferReader(start)).read(2 * len(start)) != start
            )
        return self._escaped_quote in self._start.encode() and bool(self._first_escaped_line(io.StringIO(self._start)))

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The columns of `schema`, which are text or float64."""
        require_columns(schema.names, self.columns, self.location)
        places = {name: place for place, name in enumerate(self.columns)}
        # Arrow lets a quote that is never closed swallow the remaining rows. Then this added last line goes missing.
        last_line, reached_end = "\x00" + self.separator * len(self.columns), []

        def on_invalid(row: csv.InvalidRow) -> str:
            if row.text == last_line:
                reached_end.append(True)
            return "skip" if row.text == last_line or not row.text.strip(" ") else "error"

        with self._open() as stream:
            header_rows = int(self.options.header)
            text = _Followed(self._for_arrow(stream), f"\n{last_line}\n".encode(), self._escaped_quote)
            with self._checking_escapes(text):
                for batch in self._parse(text, len(self.columns), on_invalid):
                    rows, header_rows = batch.slice(header_rows), 0
                    if self.options.skip_empty_rows:
                        rows = rows.filter(pc.coalesce(*rows.columns).is_valid())
                    self._check_quotes(cells := rows.columns)
                    columns = [self._convert(cells[places[field.name]], field) for field in schema]
                    yield pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows.select([])
                if not reached_end:
                    raise InputError(f"a quote is never closed. {_NO_QUOTES}")

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        """The text as UTF-8."""
        with self._naming_errors(), self._open_text() as stream:
            yield stream

    @contextmanager
    def _open_text(self) -> Iterator[pa.NativeFile]:
        with open_bytes(self.location) as stream:
            yield pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"In {self.location}: {error}") from None
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {self.location} as CSV: {' '.join(str(error).split()):.200}. "
                "Correct the file, or set `sep`, `quote`, `escape`, `encoding` or `skip_rows` under `source.options`."
            ) from None

    def _for_arrow(self, stream: pa.NativeFile) -> pa.NativeFile:
        options = self.options
        if not (options.quote and options.escape) or options.quote == options.escape:
            return stream
        return UnquotedEscapesDoubled(io.BufferedReader(stream), self.separator, options.quote, options.escape)

    @property
    def _escaped_quote(self) -> bytes:
        return f"\\{self.options.quote}".encode()

    @contextmanager
    def _checking_escapes(self, text: "_Followed") -> Iterator[None]:
        """Only a file with a backslash before a quote is read again. That cause comes before the errors it leads to."""
        try:
            yield
        except (InputError, pa.ArrowInvalid):
            self._refuse_escapes(text.has_marker)
            raise
        self._refuse_escapes(text.has_marker)

    def _refuse_escapes(self, is_suspect: bool) -> None:
        if not is_suspect:
            return
        with self._open_text() as stream:
            line = self._first_escaped_line(io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline=""))
        if line:
            raise EscapeError(
                f"line {line:,} has a backslash before a quote, as Spark writes them. "
                "Set `source.options.escape` to '\\'."
            )

    def _first_escaped_line(self, lines: Iterable[str]) -> int | None:
        options = self.options
        if options.escape or not options.quote:
            return None
        line = first_escaped_line(islice(lines, options.skip_rows, None), self.separator, options.quote)
        return line and line + options.skip_rows

    def _parse(
        self, stream: pa.NativeFile, width: int | None, on_invalid: Callable[[csv.InvalidRow], str]
    ) -> csv.CSVStreamingReader:
        """Given a `width`, every line is a row of bytes. Without one, the first line gives the names."""
        options, names = self.options, [str(place) for place in range(width or 0)]
        read = csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, skip_rows=options.skip_rows, column_names=names
        )
        parse = csv.ParseOptions(
            delimiter=self.separator,
            quote_char=options.quote or False,
            escape_char=options.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid,
        )
        convert = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()), null_values=[""], strings_can_be_null=True
        )
        return csv.open_csv(stream, read, parse, convert)

    def _check_quotes(self, cells: list[pa.Array]) -> None:
        """Two stray quotes pair up, and the rows between them become one value with exactly their separators."""
        if "quote" in self.options.model_fields_set:
            return
        for name, column in zip(self.columns, cells, strict=True):
            if b"\n" in bytes(column.buffers()[2] or b""):
                lines, separators = (pc.count_substring(column, text) for text in ("\n", self.separator))
                whole_rows = pc.and_(pc.greater(lines, 0), pc.equal(separators, pc.multiply(lines, len(cells) - 1)))
                if pc.any(whole_rows).as_py():
                    remedy = f"{_NO_QUOTES} If the values are right, set it to '\"'."
                    refuse_values(name, column, whole_rows, "seem to be rows between stray quotes", remedy)

    def _convert(self, cells: pa.Array, field: pa.Field) -> pa.Array:
        text = cells.cast(pa.string())
        if self.options.missing:
            markers = pa.array([marker.strip(" ") for marker in self.options.missing])
            text = pc.if_else(pc.is_in(pc.ascii_trim(text, " "), markers), None, text)
        if field.type == pa.string():
            return text
        if self.options.decimal == ",":
            if pc.any(dotted := pc.match_substring(text, ".")).as_py():
                remedy = "With a decimal comma, save numbers without grouping."
                refuse_values(field.name, text, dotted, "hold a point", remedy)
            text = pc.replace_substring(text, ",", ".")
        return pa.array(to_numbers(text, field.name), from_pandas=True)


class _Followed(io.RawIOBase):
    """A stream, and then some more bytes. It notes whether the two bytes of `marker` have passed."""

    def __init__(self, stream: pa.NativeFile, more: bytes, marker: bytes) -> None:
        self._stream, self._more = stream, io.BytesIO(more)
        self._marker, self._last_byte = marker, b""
        self.has_marker = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = bytes(self._stream.read(size))
        # The search for one byte is many times faster, and nearly always fails.
        if self._marker[:1] in content or self._last_byte == self._marker[:1]:
            self.has_marker |= self._marker in self._last_byte + content
        self._last_byte = content[-1:]
        return content + self._more.read(size - len(content))
