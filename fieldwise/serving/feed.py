"""A request's columns as the graph's two inputs.

`data/columns.py` reads any column, but costs tens of microseconds for each: at hundreds of fields, far more than the
model does for one row. Columns that plainly hold numbers or text are therefore converted together.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Rows, take_columns
from fieldwise.stats.statistics import Statistics

FEW_ROWS = 64  # from here on, reading each of a category's distinct values once is quicker
_LISTS = pa.large_list(pa.float64())

Names = tuple[str, ...]


def make_feed(stats: Statistics, rows: Rows) -> dict[str, NDArray[Any]]:
    """`numeric` as float64 and `categorical` as text, each (rows, fields)."""
    numeric, categorical = tuple(stats.numeric), tuple(stats.categorical)
    feed: dict[str, NDArray[Any]] = {}
    if numeric:
        feed["numeric"] = _numbers(stats, rows, numeric)
    if categorical:
        feed["categorical"] = _tokens(stats, rows, categorical)
    if len(set(map(len, feed.values()))) > 1:
        take_columns(rows, [numeric[0], categorical[0]])  # refuses them by name
    return feed


def _numbers(stats: Statistics, rows: Rows, names: Names) -> NDArray[np.float64]:
    numbers = _plain_numbers(rows, names)
    if numbers is None:
        return _numbers_by_column(stats, rows, names)
    for lookalikes in stats.rules.lookalikes:
        # Only the column's own type tells whether such a value is a sentinel.
        is_lookalike = numbers == lookalikes
        if is_lookalike.any():
            unclear = np.flatnonzero(is_lookalike.any(axis=0))
            numbers = np.require(numbers, requirements="W")
            numbers[:, unclear] = _numbers_by_column(stats, rows, tuple(names[index] for index in unclear))
    return numbers


def _numbers_by_column(stats: Statistics, rows: Rows, names: Names) -> NDArray[np.float64]:
    columns = take_columns(rows, names)
    return np.array([stats[name].rule.missing.raw_numbers(columns[name], name) for name in names], np.float64).T


def _tokens(stats: Statistics, rows: Rows, names: Names) -> NDArray[np.object_]:
    text = _plain_text(rows, names)
    if text is None:
        columns = take_columns(rows, names)
        return np.array([vocabulary.texts(columns[name]) for name, vocabulary in stats.categorical.items()]).T
    for index, spellings in stats.rules.respelt_text.items():
        if not spellings.knows(text[:, index]):
            text[:, index] = stats.categorical[names[index]].texts(pa.array(text[:, index], pa.string()))
    return text


def _plain_numbers(rows: Rows, names: Names) -> NDArray[np.float64] | None:
    """None unless every column is there, once, and holds nothing but numbers and nulls."""
    part = _select(rows, names)
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # Arrow refuses all that it would have to interpret
        if isinstance(part, pa.Table | pa.RecordBatch):
            batches = part.to_batches() if isinstance(part, pa.Table) else [part]
            tensors = [
                batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T for batch in batches if len(batch)
            ]
            return np.concatenate([np.empty((len(names), 0)), *tensors], axis=1).T
        if isinstance(part, list) and isinstance(part[0], list):
            return pa.array(part, _LISTS).values.to_numpy(zero_copy_only=False).reshape(len(names), -1).T
    if isinstance(part, list):
        stacked = np.array(part) if isinstance(part[0], np.ndarray) else None
        return stacked.T.astype(np.float64) if stacked is not None and stacked.dtype.kind in "fiub" else None
    if hasattr(part, "iloc") and all(
        isinstance(own, np.dtype) and own.kind in "fiu" for own in set(part.dtypes.values)
    ):
        return part.to_numpy(np.float64)
    return None


def _plain_text(rows: Rows, names: Names) -> NDArray[np.object_] | None:
    """None unless there are a few rows of nothing but text and nulls, which the graph trims and respells itself."""
    part = _select(rows, names)
    if part is None or len(part[0] if isinstance(part, list) else part) >= FEW_ROWS:
        return None
    if isinstance(part, pa.Table | pa.RecordBatch):
        part = [column.to_pylist() for column in part.columns]
    elif not isinstance(part, list):
        part = part.to_numpy(object).T.tolist()
    if not set(map(type, chain(*part))) <= {str, type(None)}:
        return None
    try:
        "".join(filter(None, chain(*part))).encode()
    except UnicodeEncodeError:
        return None  # to be refused by name
    return np.array([[value or "" for value in column] for column in part], object).T


def _select(rows: Rows, names: Names) -> Any:
    """The columns as a table of the same kind, or from a dict as lists or arrays of one length. Otherwise None."""
    if isinstance(rows, Mapping):
        columns: list[Any] = list(map(rows.get, names))
        kinds = set(map(type, columns))
        is_flat = kinds == {list} or (kinds == {np.ndarray} and {own.ndim for own in columns} == {1})
        return columns if is_flat and len(set(map(len, columns))) == 1 else None
    if isinstance(rows, pa.Table | pa.RecordBatch):
        places = _places(tuple(rows.schema.names), names)
        return None if places is None else rows.select(places)
    if hasattr(rows, "iloc") and rows.ndim == 2:
        places = _places(tuple(rows.columns.tolist()), names)
        return None if places is None else rows.take(places, axis=1)
    return None


@lru_cache(maxsize=16)
def _places(present: Names, names: Names) -> list[int] | None:
    place_of = {str(name): place for place, name in enumerate(present)}
    is_clear = len(place_of) == len(present) and place_of.keys() >= set(names)
    return [place_of[name] for name in names] if is_clear else None
