"""Compute the gradient of the id table, in the form that costs least to share between ranks.

The id table holds a vector for each id of each categorical field. Every tensor here has a fixed size, so that the
step can be compiled and replayed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SUM_BITS = 62  # fixed-point sums stay below 2**62, well within an int64
MIN_SCALE = 1e-15  # keeps the fixed-point unit above zero if all values are zero


class TableGradient(NamedTuple):
    """The gradient of the table rows that a step may have changed, summed over all ranks."""

    rows: Tensor  # indices into the table; one may occur several times
    values: Tensor  # for each of `rows`, the whole gradient of that row
    squared_norm: Tensor  # of the table's gradient, with each row counted once


class IdGradients:
    """Splits the table's gradient into what the ranks exchange, and joins the result.

    A field is small if it has no more ids than a batch of all ranks has rows. Small fields get a dense gradient, which
    the ranks sum. For the large fields, each rank fills `sent` with its lookups, and the caller gathers those of all
    ranks into `received`. A lookup is a row of 32-bit words: the index into the table, and then the gradient.
    """

    def __init__(self, sizes: Sequence[int], dim: int, rank_rows: int, ranks: int, device: torch.device) -> None:
        """`sizes` has the number of ids of each field. The fields' rows follow one another in the table."""
        id_counts = np.array(sizes)
        is_small = id_counts <= rank_rows * ranks
        small_rows = np.flatnonzero(is_small.repeat(id_counts))
        large_rows_so_far = np.where(is_small, 0, id_counts).cumsum()

        self._dim = dim
        self._small_fields = torch.from_numpy(np.flatnonzero(is_small)).to(device)
        self._large_fields = torch.from_numpy(np.flatnonzero(~is_small)).to(device)
        self._small_rows = torch.from_numpy(small_rows).to(device)
        # For each small field, how many rows of large fields lie before it. The dense gradient leaves those out.
        self._skipped_rows = torch.from_numpy(large_rows_so_far[is_small]).to(device)
        self._lookup_of_row = torch.zeros(sum(sizes), dtype=torch.int64, device=device)  # scratch space for `join`

        self.dense_size = len(small_rows) * dim
        lookups = rank_rows * len(self._large_fields)
        self.sent = torch.zeros(lookups, 1 + dim, dtype=torch.int32, device=device)
        self.received = self.sent if ranks == 1 else self.sent.repeat(ranks, 1)

    def split(self, rows: Tensor, gradients: Tensor) -> Tensor:
        """Fill `sent`, and return the small fields' dense gradient as a flat tensor.

        `rows` are this rank's indices into the table, (batch, fields), and `gradients` is (batch, fields, dim).
        """
        if len(self._large_fields) > 0:
            large_rows = rows.index_select(1, self._large_fields).reshape(-1, 1)
            large_gradients = gradients.index_select(1, self._large_fields).flatten(0, 1)
            self.sent.copy_(torch.cat([large_rows.int(), large_gradients.view(torch.int32)], dim=1))
        if len(self._small_fields) == 0:
            return gradients.new_empty(0)
        dense_rows = rows.index_select(1, self._small_fields) - self._skipped_rows
        small_gradients = gradients.index_select(1, self._small_fields).flatten(0, 1)
        return sum_by_row(small_gradients, dense_rows.flatten(), len(self._small_rows)).flatten()

    def join(self, dense: Tensor) -> TableGradient:
        """Combine the small fields' gradient, already summed over the ranks, with the lookups in `received`."""
        dense = dense.view(-1, self._dim)
        squared_norm = dense.square().sum()
        if len(self._large_fields) == 0:
            return TableGradient(self._small_rows, dense, squared_norm)

        rows = self.received[:, 0].long()
        gradients = self.received.view(torch.float32)[:, 1:]
        # All lookups of a row write their number to the same slot. Whichever wins collects the sum for all of them.
        # That needs no sort, and no count of the distinct rows.
        self._lookup_of_row[rows] = torch.arange(len(rows), device=rows.device)
        collectors = self._lookup_of_row[rows]
        totals = sum_by_row(gradients, collectors, len(rows)).index_select(0, collectors)
        # For one row with gradients g_i and their total t: sum(g_i * t) = t * t. So each row counts once.
        squared_norm = squared_norm + (gradients * totals).sum().clamp(min=0)
        return TableGradient(torch.cat([self._small_rows, rows]), torch.cat([dense, totals]), squared_norm)


def sum_by_row(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """Return `count` sums, where sum r adds up the `values[i]` with `rows[i] == r`.

    A GPU adds in any order, which would round floats differently on each rank. So the sums are in fixed point.
    """
    bits_of_largest = SUM_BITS - len(values).bit_length()  # so that no sum overflows
    unit = values.abs().amax().clamp(min=MIN_SCALE) * 2.0**-bits_of_largest
    fixed_point = (values / unit).long()
    sums = fixed_point.new_zeros(count, values.shape[1])
    # Compiled, `index_add_` would sort integers instead of adding them in place.
    sums.scatter_add_(0, rows[:, None].expand_as(fixed_point), fixed_point)
    return sums * unit
