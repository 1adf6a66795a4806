"""Pick many columns out of a request at once.

`take_columns` reads any column, but costs tens of microseconds for each. At hundreds of fields, that is far more than
the model takes for one row. So a feeder first tries to convert all of its columns together, and uses `take_columns`
only for requests that need interpreting or must be refused.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from fieldwise.data.columns import Rows

Names = tuple[str, ...]


def select_columns(rows: Rows, names: Names) -> Any:
    """Return the named columns without converting them, or None if one is absent, repeated or of an unusual form.

    An Arrow table or a DataFrame gives another of its type. A dict gives a list of columns of one length, which are
    either all lists or all one-dimensional arrays.
    """
    if isinstance(rows, Mapping):
        return _select_from_dict(rows, names)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        indices = _column_indices(tuple(rows.schema.names), names)
        return None if indices is None else rows.select(indices)
    if is_pandas(rows) and rows.ndim == 2:
        indices = _column_indices(tuple(rows.columns.tolist()), names)
        return None if indices is None else rows.take(indices, axis=1)
    return None


def is_pandas(rows: Any) -> bool:
    """Tell without importing pandas, which a service may not have."""
    return hasattr(rows, "iloc")


def _select_from_dict(rows: Mapping[str, Any], names: Names) -> list[Any] | None:
    columns: list[Any] = list(map(rows.get, names))
    types = set(map(type, columns))
    are_lists = types == {list}
    are_flat_arrays = types == {np.ndarray} and {column.ndim for column in columns} == {1}
    if not (are_lists or are_flat_arrays):
        return None
    lengths = set(map(len, columns))
    return columns if len(lengths) == 1 else None


@lru_cache(maxsize=16)
def _column_indices(present: Names, names: Names) -> list[int] | None:
    index_of = {str(name): index for index, name in enumerate(present)}
    has_repeated_names = len(index_of) < len(present)
    if has_repeated_names or not index_of.keys() >= set(names):
        return None
    return [index_of[name] for name in names]
