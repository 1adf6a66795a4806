"""Tasks that read CSV files with Arrow, which stops at a malformed row where Spark's reader would guess."""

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
        first = self.files[0].location
        return _given_names(_stored_names(first, self.options), first, self.options)

    def scan(self, columns: Iterable[str], numeric: Collection[str] = ()) -> Scan:
        numbers = set(numeric)
        schema = pa.schema(
            [(name, pa.float64() if name in numbers else pa.string()) for name in dict.fromkeys(columns)]
        )
        # A quoted line break makes it unsafe to start within a file, so a task takes whole files.
        per_core = sum(file.bytes for file in self.files) // self.session().sparkContext.defaultParallelism
        share = min(max(per_core + 1, MIN_TASK_BYTES), MAX_TASK_BYTES)
        tasks: dict[int, list[str]] = {}
        start = 0
        for file in self.files:
            tasks.setdefault((start + file.bytes // 2) // share, []).append(file.location)
            start += file.bytes
        readers = [partial(_read_files, files, self.options, schema) for files in tasks.values()]
        return scan_in_tasks(self.session(), schema, readers)


@contextmanager
def _open(
    location: str, options: CsvOptions, convert: csv.ConvertOptions, block_bytes: int
) -> Iterator[csv.CSVStreamingReader]:
    fs, path = storage.filesystem(location)
    read = csv.ReadOptions(
        use_threads=False,
        block_size=block_bytes,
        encoding=options.encoding,
        skip_rows=options.skip_rows,
        autogenerate_column_names=not options.header,
    )
    parse = csv.ParseOptions(
        delimiter=options.sep or ("\t" if re.search(r"\.tsv(\.\w+)?$", location, re.IGNORECASE) else ","),
        quote_char=options.quote or False,
        escape_char=options.escape or False,
        newlines_in_values=True,
    )
    try:
        with fs.open(path) as file, pa.input_stream(file, _CODECS.get(path.rpartition(".")[2].lower())) as stream:
            yield csv.open_csv(stream, read, parse, convert)
    except InputError as error:
        raise InputError(f"In {location}: {error}") from None
    except (pa.ArrowInvalid, OSError, UnicodeError) as error:
        if isinstance(error, ConnectionError | TimeoutError):
            raise
        raise InputError(
            f"Cannot read {location} as CSV: {' '.join(str(error).split()):.200}. "
            "Correct the file, or set `sep`, `quote`, `encoding` or `skip_rows` under `source.options`."
        ) from None


def _stored_names(location: str, options: CsvOptions) -> list[str]:
    with _open(location, options, csv.ConvertOptions(), HEADER_BYTES) as reader:
        return list(reader.schema.names)


def _given_names(stored: list[str], location: str, options: CsvOptions) -> list[str]:
    if len(stored) == 1 and (other := re.search(r"[,;\t|]", stored[0])):
        raise InputError(f"The header of {location} reads as one column. Set `source.options.sep` to {other[0]!r}.")
    if options.columns is None:
        return [name.strip() if options.header else f"_c{place}" for place, name in enumerate(stored)]
    if len(options.columns) != len(stored):
        raise InputError(
            f"{location} has {len(stored)} columns, but `source.options.columns` names {len(options.columns)}."
        )
    return options.columns


def _read_files(locations: Sequence[str], options: CsvOptions, schema: pa.Schema) -> Batches:
    for location in locations:
        stored = _stored_names(location, options)
        given = _given_names(stored, location, options)
        require_columns(schema.names, given, location)
        stored_as = dict(zip(given, stored, strict=True))
        wanted = [stored_as[name] for name in schema.names]
        convert = csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=["", *options.missing],
            strings_can_be_null=True,
        )
        with _open(location, options, convert, BLOCK_BYTES) as reader:
            for batch in reader:
                columns = [
                    text if field.type == pa.string() else _parse(text, field.name, options.decimal)
                    for text, field in zip(batch.columns, schema, strict=True)
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _parse(text: pa.Array, name: str, decimal: str) -> pa.Array:
    if decimal == ",":
        if pc.any(dotted := pc.match_substring(text, ".")).as_py():
            refuse_values(name, text, dotted, "hold a point", "With a decimal comma, save numbers without grouping.")
        text = pc.replace_substring(text, ",", ".")
    return pa.array(to_numbers(text, name), from_pandas=True)
