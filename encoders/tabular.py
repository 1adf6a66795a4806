"""The base class of encoders whose output is a weighted mean of a few neighbouring rows of a table."""

import torch
from torch import Tensor

from encoders.base import NumericEncoder
from encoders.ops.lookup import weighted_rows
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics


class TableEncoder(NumericEncoder):
    """A subclass supplies a table, and locates each value in it."""

    frozen_table: Tensor | None

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings) -> None:
        super().__init__(stats, dim, scaling)
        self.register_buffer("frozen_table", None)

    def table(self) -> Tensor:
        """The vectors to choose from, (fields, rows, dim)."""
        raise NotImplementedError

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's first table row, and the weights of the rows after it, as `weighted_rows` takes them."""
        raise NotImplementedError

    def freeze(self) -> None:
        """Compute the table once, so that serving need not."""
        self.frozen_table = self._whole_table().detach().clone()

    def at_center(self, table: Tensor) -> Tensor:
        """What `table` gives for each field's centre, (fields, 1, dim)."""
        return weighted_rows(table, *self.locate(table.new_zeros(1, self.width))).transpose(0, 1)

    def missing_row(self, table: Tensor) -> Tensor:
        """The vector of a missing value, (fields, 1, dim)."""
        assert self.missing is not None
        return self.at_center(table) + self.missing[:, None]

    def _whole_table(self) -> Tensor:
        """The table with a last row for missing values, which then cost no extra pass over the output."""
        table = self.table()
        return table if self.missing is None else torch.cat([table, self.missing_row(table)], dim=1)

    def embed(self, x: Tensor, is_missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        table = self._whole_table() if self.frozen_table is None else self.frozen_table
        first, weights = self.locate(x)
        if self.missing is not None:
            first, weights = _select_last_row(first, weights, is_missing & self.seen, table_rows=table.shape[1])
        return weighted_rows(table, first, weights, dtype)


def _select_last_row(first: Tensor, weights: Tensor, where: Tensor, table_rows: int) -> tuple[Tensor, Tensor]:
    """Change `first` and `weights` so that the marked values take the table's last row alone."""
    further_rows = len(weights)
    first = torch.maximum(first, where.to(first.dtype) * (table_rows - 1 - further_rows))
    if further_rows:
        only_last = (torch.arange(further_rows, device=weights.device) == further_rows - 1).to(weights.dtype)
        weights = torch.where(where, only_last[:, None, None], weights)
    return first, weights
