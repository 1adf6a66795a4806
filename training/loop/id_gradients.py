"""The gradient of the id table, in the form that costs least to share between ranks. Every size is fixed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class TableGradient(NamedTuple):
    rows: Tensor  # of the table; one may repeat
    values: Tensor  # each row's whole gradient
    squared_norm: Tensor


class IdGradients:
    """A small vocabulary, with no more ids than a batch of all ranks has rows, gets a dense gradient, which is summed.

    For a large one, each rank sends its lookups: a row of the table and its gradient, as one line of 32-bit words.
    """

    def __init__(self, sizes: Sequence[int], dim: int, rank_rows: int, ranks: int, device: torch.device) -> None:
        """`sizes` are the numbers of ids of the fields, whose rows follow one another in the table."""
        counts = np.array(sizes)
        is_small = counts <= rank_rows * ranks
        small_rows = np.flatnonzero(is_small.repeat(counts))
        self._dim = dim
        self._small_fields = torch.from_numpy(np.flatnonzero(is_small)).to(device)
        self._large_fields = torch.from_numpy(np.flatnonzero(~is_small)).to(device)
        self._small_rows = torch.from_numpy(small_rows).to(device)
        # For each small field, how many rows of large fields lie before it in the table.
        self._skipped_rows = torch.from_numpy((counts * ~is_small).cumsum()[is_small]).to(device)
        self._last_lookup = torch.zeros(sum(sizes), dtype=torch.int64, device=device)

        self.dense_size = len(small_rows) * dim
        self.sent = torch.zeros(rank_rows * len(self._large_fields), 1 + dim, dtype=torch.int32, device=device)
        self.received = self.sent if ranks == 1 else self.sent.repeat(ranks, 1)

    def split(self, rows: Tensor, gradients: Tensor) -> Tensor:
        """Fills `sent` from this rank's lookups, (batch, fields), and returns the small fields' gradient, flat."""
        if len(self._large_fields):
            large_rows = rows.index_select(1, self._large_fields).reshape(-1, 1)
            large_gradients = gradients.index_select(1, self._large_fields).flatten(0, 1)
            self.sent.copy_(torch.cat([large_rows.int(), large_gradients.view(torch.int32)], dim=1))
        if not len(self._small_fields):
            return gradients.new_empty(0)
        dense_rows = rows.index_select(1, self._small_fields) - self._skipped_rows
        small_gradients = gradients.index_select(1, self._small_fields).flatten(0, 1)
        return sum_by_row(small_gradients, dense_rows.flatten(), len(self._small_rows)).flatten()

    def join(self, dense: Tensor) -> TableGradient:
        """From the small fields' gradient, summed over the ranks, and from `received`."""
        dense = dense.view(-1, self._dim)
        squared_norm = dense.square().sum()
        if not len(self._large_fields):
            return TableGradient(self._small_rows, dense, squared_norm)

        rows = self.received[:, 0].long()
        gradients = self.received.view(torch.float32)[:, 1:]
        # Some one lookup of each row collects the others. That needs no sort, and no count of the distinct rows.
        self._last_lookup[rows] = torch.arange(len(rows), device=rows.device)
        collectors = self._last_lookup[rows]
        totals = sum_by_row(gradients, collectors, len(rows)).index_select(0, collectors)
        # Over a row's lookups, this adds up to the square of its total.
        squared_norm = squared_norm + (gradients * totals).sum().clamp(min=0)
        return TableGradient(torch.cat([self._small_rows, rows]), torch.cat([dense, totals]), squared_norm)


def sum_by_row(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`count` sums. A GPU adds in any order; in whole numbers, every rank still gets the same digits."""
    bits = 62 - len(values).bit_length()  # of the largest value, so that no sum overflows
    unit = values.abs().amax().clamp(min=1e-15) * 2.0**-bits
    whole = (values / unit).long()
    # Compiled, `index_add_` would sort whole numbers instead of adding them in place.
    return whole.new_zeros(count, values.shape[1]).scatter_add_(0, rows[:, None].expand_as(whole), whole) * unit
