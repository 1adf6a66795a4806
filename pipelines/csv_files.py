"""Tasks that read CSV files with Arrow, which stops at a malformed row where Spark's reader would guess."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from pyspark.sql import SparkSession

from fieldwise import storage
from fieldwise.columns import refuse_values, require_columns, to_numbers
from fieldwise.errors import InputError
from fieldwise.settings import CsvOptions
from pipelines.scan import Batches, Scan, scan_in_tasks
from pipelines.snapshot import SourceFile

HEADER_BYTES = 1 << 20
BLOCK_BYTES = 16 << 20
MIN_TASK_BYTES = 4 << 20
MAX_TASK_BYTES = 256 << 20
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


@dataclass(frozen=True)
class CsvFiles:
    """Every column is text, as written, but for those that a scan asks for as numbers."""

    session: Callable[[], SparkSession]
    files: Sequence[SourceFile]
    options: CsvOptions

    @cached_property
    def columns(self) -> list[str]:
        return _CsvFile(self.files[0].location, self.options).columns

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        numbers, spark = set(numeric), self.session()
        schema = pa.schema(
            [(name, pa.float64() if name in numbers else pa.string()) for name in dict.fromkeys(columns)]
        )
        # A quoted line break makes it unsafe to start within a file, so a task takes whole files.
        per_core = sum(file.bytes for file in self.files) // spark.sparkContext.defaultParallelism
        share = min(max(per_core + 1, MIN_TASK_BYTES), MAX_TASK_BYTES)
        tasks: dict[int, list[_CsvFile]] = {}
        start = 0
        for file in self.files:
            tasks.setdefault((start + file.bytes // 2) // share, []).append(_CsvFile(file.location, self.options))
            start += file.bytes
        return scan_in_tasks(spark, schema, [partial(_read_files, files, schema) for files in tasks.values()])


def _read_files(files: Sequence["_CsvFile"], schema: pa.Schema) -> Batches:
    for file in files:
        yield from file.read(schema)


@dataclass(frozen=True)
class _CsvFile:
    location: str
    options: CsvOptions

    @property
    def separator(self) -> str:
        return self.options.sep or ("\t" if re.search(r"(?i)\.tsv(\.\w+)?$", self.location) else ",")

    @cached_property
    def stored_names(self) -> list[str]:
        with self._open() as stream:
            start = pa.BufferReader(stream.read(HEADER_BYTES) + b"\n")
            return list(self._parse(start, csv.ConvertOptions(), lambda row: "skip").schema.names)

    @cached_property
    def columns(self) -> list[str]:
        stored, given = self.stored_names, self.options.columns
        if len(stored) == 1 and (other := re.search(r"[,;\t|]", stored[0])):
            raise InputError(f"{self.location} reads as one column. Set `source.options.sep` to {other[0]!r}.")
        if given is None:
            return [name.strip() if self.options.header else f"_c{place}" for place, name in enumerate(stored)]
        if len(given) != len(stored):
            raise InputError(
                f"{self.location} has {len(stored)} columns, but `source.options.columns` names {len(given)}."
            )
        return given

    def read(self, schema: pa.Schema) -> Batches:
        require_columns(schema.names, self.columns, self.location)
        stored_as = dict(zip(self.columns, self.stored_names, strict=True))
        wanted = [stored_as[name] for name in schema.names]
        convert = csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=["", *self.options.missing],
            strings_can_be_null=True,
        )
        # Arrow lets a quote that is never closed swallow the remaining rows. Then this added last line goes missing.
        last_line, reached_end = "\x00" + self.separator * len(self.columns), []

        def on_invalid(row: csv.InvalidRow) -> str:
            reached_end.append(row.text == last_line)
            return "skip" if reached_end[-1] else "error"

        with self._open() as stream:
            for batch in self._parse(_Followed(stream, f"\n{last_line}\n".encode()), convert, on_invalid):
                columns = [
                    text if field.type == pa.string() else self._to_numbers(text, field.name)
                    for text, field in zip(batch.columns, schema, strict=True)
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)
            if not reached_end:
                raise InputError("a quote is never closed. Correct it, or set `source.options.quote: null`.")

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        """The text as UTF-8. Any error within the block names the file."""
        fs, path = storage.filesystem(self.location)
        try:
            with fs.open(path) as file, pa.input_stream(file, _CODECS.get(path.rpartition(".")[2].lower())) as stream:
                yield pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")
        except InputError as error:
            raise InputError(f"In {self.location}: {error}") from None
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            if isinstance(error, ConnectionError | TimeoutError):
                raise
            raise InputError(
                f"Cannot read {self.location} as CSV: {' '.join(str(error).split()):.200}. "
                "Correct the file, or set `sep`, `quote`, `encoding` or `skip_rows` under `source.options`."
            ) from None

    def _parse(
        self, stream: pa.NativeFile, convert: csv.ConvertOptions, on_invalid: Callable[[csv.InvalidRow], str]
    ) -> csv.CSVStreamingReader:
        options = self.options
        read = csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            skip_rows=options.skip_rows,
            autogenerate_column_names=not options.header,
        )
        parse = csv.ParseOptions(
            delimiter=self.separator,
            quote_char=options.quote or False,
            escape_char=options.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid,
        )
        return csv.open_csv(stream, read, parse, convert)

    def _to_numbers(self, text: pa.Array, name: str) -> pa.Array:
        if self.options.decimal == ",":
            if pc.any(dotted := pc.match_substring(text, ".")).as_py():
                refuse_values(
                    name, text, dotted, "hold a point", "With a decimal comma, save numbers without grouping."
                )
            text = pc.replace_substring(text, ",", ".")
        return pa.array(to_numbers(text, name), from_pandas=True)


class _Followed(io.RawIOBase):
    """A stream, and then some more bytes."""

    def __init__(self, stream: pa.NativeFile, more: bytes) -> None:
        self._stream, self._more = stream, io.BytesIO(more)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = bytes(self._stream.read(size))
        return content + self._more.read(size - len(content))
