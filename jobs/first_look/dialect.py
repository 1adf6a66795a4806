"""How a CSV file was saved: its encoding, separator, title lines and header."""

import codecs
import csv
import io
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import chardet
import clevercsv
import pyarrow as pa

from fieldwise.columns import read_numbers
from fieldwise.errors import InputError
from pipelines.csv_reader import HEADER_BYTES, open_bytes

SEPARATORS = ",;\t|"
TITLE_LINES, SNIFFED_LINES, SNIFFED_CHARACTERS = 20, 200, 40_000


@dataclass
class Guesses:
    """Settings, each with the reason for it."""

    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, key: str, value: Any, reason: str = "") -> None:
        self.values[key], self.reasons[key] = value, reason


def guess_dialect(location: str, label: str) -> Guesses:
    with open_bytes(location) as stream:
        head = stream.read(HEADER_BYTES)
    options, encoding = Guesses(), _encoding(head, location)
    if encoding != "utf-8":
        options.add("encoding", encoding, "a guess; check that accented letters look right")
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    lines = io.StringIO(text, newline=None).readlines()[: None if len(head) < HEADER_BYTES else -1][:SNIFFED_LINES]
    # Title lines would mislead the sniffer, so it sees them only in a very short file.
    body = "".join(lines[min(TITLE_LINES, len(lines) // 2) if '"' not in text else 0 :])[:SNIFFED_CHARACTERS]
    dialect = clevercsv.Detector().detect(body[: body.rfind("\n") + 1] or body, delimiters=list(SEPARATORS))
    if dialect is None or not dialect.delimiter:
        raise InputError(
            f"{location} has no columns that a comma, semicolon, tab or bar separates. Write the config by hand, "
            "with `source.options.sep`."
        )
    options.add("sep", dialect.delimiter)
    if escape := "\\" if dialect.escapechar == "\\" and dialect.quotechar == '"' else None:
        options.add("escape", escape, "quotes within a value follow a backslash")

    reader = csv.reader(lines, delimiter=dialect.delimiter, escapechar=escape)
    rows, starts = [], [0]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        starts.append(reader.line_num)
    width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    first = next((n for n, row in enumerate(rows) if len(row) == width and not _is_title(row, label)), 0)
    if first:
        options.add("skip_rows", starts[first], f"the table starts below {lines[0].strip()[:60]!r}")
    _add_names(options, rows[first], [row for row in rows[first + 1 :] if len(row) == width], label)
    return options


def _encoding(head: bytes, location: str) -> str:
    if not head.strip():
        raise InputError(f"{location} is empty.")
    if b"\0" not in head and codecs.utf_8_decode(head, "ignore")[0] == codecs.utf_8_decode(head, "replace")[0]:
        return "utf-8"
    if head.startswith((b"PK\3\4", b"\xd0\xcf")) or not (found := chardet.detect(head)["encoding"]):
        raise InputError(f"{location} is no text file. Save it as CSV or Parquet.")
    return codecs.lookup(found).name


def _is_title(row: list[str], label: str) -> bool:
    """A spreadsheet pads a title with empty cells. A row of data that is as empty still holds its label."""
    filled = [cell for cell in row if cell]
    return not filled or (len(filled) == 1 and label not in filled and _are_words(filled)[0] and bool(row[0]))


def _are_words(cells: list[str]) -> list[bool]:
    return list(read_numbers(pa.array(cells, pa.string()))[1].fill_null(False).to_pylist())


def _add_names(options: Guesses, first: list[str], rest: list[list[str]], label: str) -> None:
    """Names are words that do not occur again below them."""
    words, columns = _are_words(first), zip(*rest, strict=True)
    recurs = any(name and name in column for name, column in zip(first, columns, strict=False))
    all_words = all(word or not name for word, name in zip(words, first, strict=True))
    is_named = label in first and (words[first.index(label)] or not recurs)
    if not (is_named or (all_words and not recurs)):
        options.add("header", False, "the first line is data, so the columns are _c0, _c1 and so on")
    elif len(set(filter(None, first))) < len(list(filter(None, first))):
        names = [name or f"Unnamed: {place}" for place, name in enumerate(first)]
        unique = [name if name not in names[:place] else f"{name}.{place}" for place, name in enumerate(names)]
        options.add("columns", unique, "the header repeats a name")
