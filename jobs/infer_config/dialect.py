"""Guess how a CSV file was saved, from its first lines: its encoding, separator, title lines and header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import clevercsv
import pyarrow as pa

from fieldwise.data.numbers import read_numbers
from fieldwise.errors import InputError
from jobs.infer_config.encoding import decode_start
from jobs.infer_config.guesses import CsvGuesses, Guess
from pipelines.sources.csv_escapes import allowing_long_fields
from pipelines.sources.csv_reader import SEPARATORS, header_names

MAX_TITLE_LINES = 20
SNIFFED_LINES = 200
SNIFFED_CHARACTERS = 40_000
BACKSLASH_ESCAPE = Guess("\\", "quotes within a value follow a backslash")

Cells = list[str]


class _Row(NamedTuple):
    cells: Cells
    lines_above: int  # may exceed the rows above, since a quoted value can hold line breaks


def guess_dialect(location: str, label: str) -> CsvGuesses:
    """Guess the options for reading a file. `label` is the user's `--label`, which helps to find the header."""
    start = decode_start(location)
    lines = start.lines[:SNIFFED_LINES]
    dialect = clevercsv.Detector().detect(_text_to_sniff(lines), delimiters=_likely_separators(lines, label))
    if dialect is None or not dialect.delimiter:
        raise InputError(
            f"{location} has no columns that a comma, semicolon, tab or bar separates. Set `source.options.sep`."
        )
    escape = BACKSLASH_ESCAPE if dialect.escapechar == "\\" and dialect.quotechar == '"' else None
    options = CsvGuesses(encoding=start.encoding, sep=Guess(dialect.delimiter), escape=escape)

    rows = _parse_rows(lines, dialect.delimiter, escape.value if escape else None)
    cells_by_row = [row.cells for row in rows]
    if not any(any(cells) for cells in cells_by_row):
        raise InputError(f"{location} is empty.")
    first_index = _first_row_of_table(cells_by_row, label)
    first_row = rows[first_index]
    if first_index > 0:
        reason = f"the table starts below {lines[0].strip()[:60]!r}"
        options = replace(options, skip_rows=Guess(first_row.lines_above, reason))

    rows_below = [cells for cells in cells_by_row[first_index + 1 :] if len(cells) == len(first_row.cells)]
    if not _is_header(first_row.cells, rows_below, label):
        return replace(options, header=Guess(False, "the first line is data, so the columns are _c0, _c1 and so on"))
    if _repeats_a_name(first_row.cells):
        return replace(options, columns=Guess(_unique_names(first_row.cells), "the header repeats a name"))
    return options


def _text_to_sniff(lines: Sequence[str]) -> str:
    """Return the text from which the separator is detected.

    Title lines would mislead the detector, so the top lines are skipped, unless that might cut a quoted value in two.
    """
    has_quotes = any('"' in line for line in lines)
    skipped_lines = 0 if has_quotes else min(MAX_TITLE_LINES, len(lines) // 2)
    text = "".join(lines[skipped_lines:])[:SNIFFED_CHARACTERS]
    whole_lines = text[: text.rfind("\n") + 1]
    return whole_lines or text


def _likely_separators(lines: Sequence[str], label: str) -> list[str]:
    """Return the separators that stand beside the label's name in the top lines, or else all that are known."""
    if not _is_word(label):
        return list(SEPARATORS)
    top = "".join(lines[:MAX_TITLE_LINES])
    label_cell = f' *"?{re.escape(label)}"? *'
    beside_label = []
    for separator in SEPARATORS:
        as_first_or_inner_cell = f"(^|[{separator}]){label_cell}[{separator}]"
        as_last_cell = f"[{separator}]{label_cell}$"
        if re.search(f"{as_first_or_inner_cell}|{as_last_cell}", top, re.MULTILINE):
            beside_label.append(separator)
    return beside_label or list(SEPARATORS)


def _parse_rows(lines: Sequence[str], separator: str, escape: str | None) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, escapechar=escape)
    rows = []
    lines_above = 0
    with allowing_long_fields():
        for cells in reader:
            rows.append(_Row([cell.strip() for cell in cells], lines_above))
            lines_above = reader.line_num
    return rows


def _first_row_of_table(rows: Sequence[Cells], label: str) -> int:
    """Return the index of the row that names the label among other columns.

    Failing that, it is the first row that has the usual number of cells and is no title.
    """
    if _is_word(label):
        for index, cells in enumerate(rows[:MAX_TITLE_LINES]):
            other_names = set(cells) - {label, ""}
            if label in cells and other_names:
                return index
    widths = Counter(len(cells) for cells in rows if any(cells))
    usual_width, _ = widths.most_common(1)[0]
    for index, cells in enumerate(rows):
        if len(cells) == usual_width and not _is_title(cells, rows[index + 1 :]):
            return index
    return 0


def _is_title(cells: Cells, rows_below: Sequence[Cells]) -> bool:
    """Whether a row is blank, or a title that a spreadsheet has padded with empty cells."""
    first_cell, *other_cells = cells
    if any(other_cells):
        return False
    if not first_cell:
        return True
    # A row of data may be as empty, but then its one word occurs again below.
    occurs_again = any(row and row[0] == first_cell for row in rows_below)
    return _is_word(first_cell) and not occurs_again


def _is_header(cells: Cells, rows_below: Sequence[Cells], label: str) -> bool:
    """Whether a row holds the columns' names. As a rule, names are words that do not occur again below them."""
    columns_below = zip(*rows_below, strict=True)
    a_name_recurs = any(name and name in column for name, column in zip(cells, columns_below, strict=False))
    if label in cells and (_is_word(label) or not a_name_recurs):
        return True
    is_numbered_by_pandas = len(cells) > 2 and cells == [str(index) for index in range(len(cells))]
    if is_numbered_by_pandas:
        return True
    names = [cell for cell in cells if cell]
    return all(_are_words(names)) and not a_name_recurs


def _repeats_a_name(header: Cells) -> bool:
    names = [cell for cell in header if cell]
    return len(set(names)) < len(names)


def _unique_names(header: Cells) -> list[str]:
    """Append its column's index to each name that an earlier column has too."""
    names = header_names(header)
    return [f"{name}.{index}" if name in names[:index] else name for index, name in enumerate(names)]


def _are_words(cells: Cells) -> list[bool]:
    """For each cell, whether it is neither a number nor a marker for a missing one."""
    _, is_not_a_number = read_numbers(pa.array(cells, pa.string()))
    return list(is_not_a_number.fill_null(False).to_pylist())


def _is_word(cell: str) -> bool:
    return _are_words([cell])[0]
