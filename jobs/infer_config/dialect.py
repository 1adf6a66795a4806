"""How a CSV file was saved: its encoding, separator, title lines and header."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import chardet
import clevercsv
import pyarrow as pa

from fieldwise.data.columns import read_numbers
from fieldwise.errors import InputError
from pipelines.sources.csv_reader import HEADER_BYTES, SEPARATORS, header_names, open_bytes

# Those that Windows saves in. With all that it knows, chardet takes German for Icelandic.
ENCODINGS = [*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5"]
ENCODINGS += ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]
TITLE_LINES, SNIFFED_LINES, SNIFFED_CHARACTERS = 20, 200, 40_000
ESCAPE_REASON = "quotes within a value follow a backslash"


@dataclass
class Guesses:
    """Settings, each with the reason for it."""

    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, key: str, value: Any, reason: str = "") -> None:
        self.values[key], self.reasons[key] = value, reason


def guess_dialect(location: str, label: str) -> Guesses:
    options = Guesses()
    lines = _first_lines(location, options)
    # Title lines would mislead the sniffer, so it sees them only where skipping might cut a quoted value.
    body = "".join(lines[0 if any('"' in line for line in lines) else min(TITLE_LINES, len(lines) // 2) :])
    body = body[: body.rfind("\n", 0, SNIFFED_CHARACTERS) + 1] or body[:SNIFFED_CHARACTERS]
    top, name = "".join(lines[:TITLE_LINES]), f'"?{re.escape(label)}"?'
    beside_label = [own for own in SEPARATORS if re.search(f"(?m)(^|[{own}]) *{name} *[{own}]|[{own}] *{name} *$", top)]
    candidates = beside_label if beside_label and _are_words([label])[0] else list(SEPARATORS)
    dialect = clevercsv.Detector().detect(body, delimiters=candidates)
    if dialect is None or not dialect.delimiter:
        raise InputError(
            f"{location} has no columns that a comma, semicolon, tab or bar separates. Set `source.options.sep`."
        )
    options.add("sep", dialect.delimiter)
    if escape := "\\" if dialect.escapechar == "\\" and dialect.quotechar == '"' else None:
        options.add("escape", escape, ESCAPE_REASON)

    csv.field_size_limit(HEADER_BYTES)
    reader, rows, starts = csv.reader(lines, delimiter=dialect.delimiter, escapechar=escape), [], [0]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        starts.append(reader.line_num)
    if not any(map(any, rows)):
        raise InputError(f"{location} is empty.")
    if first := _first_row(rows, label):
        options.add("skip_rows", starts[first], f"the table starts below {lines[0].strip()[:60]!r}")
    _add_names(options, rows[first], [row for row in rows[first + 1 :] if len(row) == len(rows[first])], label)
    return options


def _first_lines(location: str, options: Guesses) -> list[str]:
    try:
        with open_bytes(location) as stream:
            head = stream.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}. Check that it is whole, and named as what it is.") from None
    if not head.strip():
        raise InputError(f"{location} is empty.")
    encoding = _encoding(head, location)
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff").replace("\0", "")
    if encoding != "utf-8":
        words = list(dict.fromkeys(word[:20] for word in re.findall(r"\w+", text) if not word.isascii()))
        options.add("encoding", encoding, f"a guess; check that these look right: {' '.join(words[:5])}" * bool(words))
    return io.StringIO(text, newline=None).readlines()[: None if len(head) < HEADER_BYTES else -1][:SNIFFED_LINES]


def _encoding(head: bytes, location: str) -> str:
    is_wide = head.count(0) > len(head) / 10 or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide and codecs.utf_8_decode(head, "ignore")[0] == codecs.utf_8_decode(head, "replace")[0]:
        return "utf-8"
    # Numbers would drown the few words that tell.
    telling = head if is_wide else b" ".join(own for own in re.findall(rb"[@-\xff]+", head) if not own.isascii())
    found = chardet.detect(telling, include_encodings=ENCODINGS)["encoding"]
    if head.startswith((b"PK\3\4", b"\xd0\xcf", b"\x1f\x8b", b"PAR1")) or not found:
        raise InputError(f"{location} is no text file. Save it as CSV or Parquet, and name it as what it is.")
    return codecs.lookup(found).name


def _first_row(rows: list[list[str]], label: str) -> int:
    """The one that names the label among other columns, or else the first of the usual width that is no title."""
    width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    named = (n for n, row in enumerate(rows[:TITLE_LINES]) if label in row and set(row) - {label, ""})
    usual = (n for n, row in enumerate(rows) if len(row) == width and not _is_title(row, rows[n + 1 :]))
    return next(chain(named if _are_words([label])[0] else (), usual), 0)


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    """A spreadsheet pads a title with empty cells. In a row of data that is as empty, the word occurs again."""
    return not any(row[1:]) and (not row[0] or (_are_words(row)[0] and all(own[:1] != row[:1] for own in below)))


def _are_words(cells: list[str]) -> list[bool]:
    return list(read_numbers(pa.array(cells, pa.string()))[1].fill_null(False).to_pylist())


def _add_names(options: Guesses, first: list[str], rest: list[list[str]], label: str) -> None:
    """Names are words that do not occur again below them."""
    words, columns = _are_words(first), zip(*rest, strict=True)
    recurs = any(name and name in column for name, column in zip(first, columns, strict=False))
    all_words = all(word or not name for word, name in zip(words, first, strict=True))
    is_named = label in first and (words[first.index(label)] or not recurs)
    is_counted = len(first) > 2 and first == [str(place) for place in range(len(first))]  # as pandas names them
    if not (is_named or is_counted or (all_words and not recurs)):
        options.add("header", False, "the first line is data, so the columns are _c0, _c1 and so on")
    elif len(set(filter(None, first))) < len(list(filter(None, first))):
        names = header_names(first)
        unique = [name if name not in names[:place] else f"{name}.{place}" for place, name in enumerate(names)]
        options.add("columns", unique, "the header repeats a name")
