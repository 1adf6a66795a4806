"""The forms in which a field leaves preprocessing: what `transform` writes, a service logs and the audit expects."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import narrow

RAW, ID, SCORE, STATS_ID = "raw", "id", "score", "stats_id"
NUMERIC_VIEWS = {"input": pa.float32(), "z": pa.float32(), "bucket": pa.int32(), "missing": pa.bool_()}


def column_name(field: str, view: str) -> str:
    return f"{field}__{view}"


def raw_numbers(field: NumericField, column: Column) -> NDArray[np.floating]:
    """What `numeric_view` starts from."""
    return field.rule.missing.raw_numbers(column, field.name)


def numeric_view(field: NumericField, view: str, raw: NDArray[np.floating]) -> NDArray[np.floating]:
    """One of `NUMERIC_VIEWS` of raw numbers, or `RAW` for the numbers that count; NaN where missing."""
    values = field.rule.missing.apply(raw)
    if view == "missing":
        return (~np.isfinite(values)).astype(np.float32)
    if view == RAW:
        return np.where(np.isfinite(values), values, np.nan)
    if view == "bucket":
        return np.where(np.isfinite(values), np.searchsorted(field.bucket_edges[1:-1], values), np.nan)
    inputs = narrow(values, field.center)
    return inputs if view == "input" else field.standardize(inputs)


def as_column(values: NDArray[Any], kind: pa.DataType) -> Column:
    """Null where missing."""
    return pa.array(values, from_pandas=True).cast(kind)


def view_fields(stats: Statistics, views: Collection[str]) -> dict[tuple[str, str], pa.Field]:
    """The column for each field and view that go together."""
    pairs = [(name, view) for view in NUMERIC_VIEWS if view in views for name in stats.numeric]
    pairs += [(name, ID) for name in stats.categorical if ID in views]
    return {pair: pa.field(column_name(*pair), NUMERIC_VIEWS.get(pair[1], pa.int32())) for pair in pairs}


def view_columns(stats: Statistics, columns: Mapping[str, Column], views: Collection[str]) -> list[Column]:
    """The values of `view_fields`."""
    return [
        pa.array(stats.categorical[name].ids(columns[name]))
        if view == ID
        else as_column(numeric_view(stats[name], view, raw_numbers(stats[name], columns[name])), field.type)
        for (name, view), field in view_fields(stats, views).items()
    ]
