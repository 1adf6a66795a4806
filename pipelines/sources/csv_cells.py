"""The cells of a CSV file, which Arrow has split into columns of bytes, as checked text or numbers."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fieldwise.config.settings import CsvOptions
from fieldwise.data.columns import refuse_values
from fieldwise.data.numbers import to_numbers

QUOTES_REMEDY = "Correct it, or set `source.options.quote: null` if the file quotes nothing."
_DATA_BUFFER = 2  # an Arrow array of bytes has its validity, its offsets, and then its data


def convert_cells(cells: pa.Array, field: pa.Field, options: CsvOptions) -> pa.Array:
    """Return one column in the type of `field`, which is text or float64. Markers for missing values become null."""
    text = cells.cast(pa.string())
    if options.missing:
        markers = pa.array([marker.strip(" ") for marker in options.missing])
        text = pc.if_else(pc.is_in(pc.ascii_trim(text, " "), markers), None, text)
    if field.type == pa.string():
        return text
    if options.decimal == ",":
        has_point = pc.match_substring(text, ".")
        if pc.any(has_point).as_py():
            remedy = "With a decimal comma, save numbers without grouping."
            refuse_values(field.name, text, has_point, "hold a point", remedy)
        text = pc.replace_substring(text, ",", ".")
    return pa.array(to_numbers(text, field.name), from_pandas=True)


def check_for_stray_quotes(names: Sequence[str], columns: Sequence[pa.Array], separator: str) -> None:
    """Refuse a value that seems to have swallowed whole rows.

    Two stray quotes pair up, and the rows between them become one value. For each of its line breaks, that value then
    has exactly the separators of one row.
    """
    separators_per_row = len(columns) - 1
    for name, column in zip(names, columns, strict=True):
        if b"\n" not in bytes(column.buffers()[_DATA_BUFFER] or b""):
            continue
        line_breaks = pc.count_substring(column, "\n")
        separators = pc.count_substring(column, separator)
        has_separators_of_rows = pc.equal(separators, pc.multiply(line_breaks, separators_per_row))
        holds_rows = pc.and_(pc.greater(line_breaks, 0), has_separators_of_rows)
        if pc.any(holds_rows).as_py():
            remedy = f"{QUOTES_REMEDY} If the values are right, set it to '\"'."
            refuse_values(name, column, holds_rows, "seem to be rows between stray quotes", remedy)
