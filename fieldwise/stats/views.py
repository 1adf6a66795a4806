"""Views: the forms in which a field can leave preprocessing, such as its z-score or its id.

`fieldwise transform` writes them, a service logs them, and the audit checks them. Each kind of field declares its own.
"""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.blocks import Blocks
from fieldwise.data.columns import Column
from fieldwise.data.kinds.registry import KINDS
from fieldwise.stats.statistics import Statistics

# The columns of a serving log that belong to no field.
SCORE = "score"
STATS_ID = "stats_id"

VIEWS: dict[str, pa.DataType] = {view: view_type for kind in KINDS for view, view_type in kind.views.items()}


def column_name(field: str, view: str) -> str:
    return f"{field}__{view}"


def view_fields(stats: Statistics, views: Collection[str]) -> dict[tuple[str, str], pa.Field]:
    """Return the name and type of a column for each (field, view) where the field has that view."""
    columns = {}
    for kind in stats.kinds:
        for view, view_type in kind.views.items():
            if view in views:
                for name in stats.of_kind(kind):
                    columns[name, view] = pa.field(column_name(name, view), view_type)
    return columns


def view_columns(stats: Statistics, columns: Mapping[str, Column], views: Collection[str]) -> list[Column]:
    """Compute the columns of `view_fields` from raw columns."""
    return [
        stats.kind_of(name).view(stats.fitted[name], view, columns[name]) for name, view in view_fields(stats, views)
    ]


def block_columns(stats: Statistics, blocks: Blocks) -> dict[str, Column]:
    """Return blocks as a named column for each field, in the view that equals its kind's block."""
    columns = {}
    for kind in stats.kinds:
        view_type = kind.views[kind.block_view]
        for name, values in stats.rules.part(kind.block).split(blocks[kind.block]).items():
            columns[column_name(name, kind.block_view)] = _as_column(values, view_type)
    return columns


def _as_column(values: NDArray[Any], view_type: pa.DataType) -> Column:
    """Convert one field's (rows, width) values, with null for NaN. A view of lists gets a list for each row."""
    column = pa.array(values.ravel(), from_pandas=True)
    if pa.types.is_list(view_type):
        column = pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    return column.cast(view_type)
