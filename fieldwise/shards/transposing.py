"""Fast copies between arrays that are laid out row by row and column by column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The copy is several times faster in pieces that fit the processor's cache.
ROWS_PER_PIECE = 1024


def copy_rows(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Copy `source` into `target`, which has the same shape but may lie in memory the other way round."""
    for start in range(0, len(source), ROWS_PER_PIECE):
        piece = slice(start, start + ROWS_PER_PIECE)
        target[piece] = source[piece]


def transposed(rows: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous copy of `rows.T`."""
    columns = np.empty(rows.T.shape, rows.dtype)
    copy_rows(rows, columns.T)
    return columns
