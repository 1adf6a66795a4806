"""What the encoders that read a table share."""

import torch
from torch import Tensor

from encoders.base import NumericEncoder
from encoders.ops.lookup import weighted_rows
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics


class TableEncoder(NumericEncoder):
    """A subclass supplies a table, and says which of its rows each value is a mean of."""

    frozen_table: Tensor | None

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings) -> None:
        super().__init__(stats, dim, scaling)
        self.register_buffer("frozen_table", None)

    def table(self) -> Tensor:
        """(fields, rows, dim)"""
        raise NotImplementedError

    def place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`first` and `weights`, as `weighted_rows` takes them."""
        raise NotImplementedError

    def freeze(self) -> None:
        """Work out the table once, for serving. The encoder learns nothing afterwards."""
        self.frozen_table = self._whole_table().detach().clone()

    def at_centre(self, table: Tensor) -> Tensor:
        """What `table` gives for each field's centre, (fields, 1, dim)."""
        return weighted_rows(table, *self.place(table.new_zeros(1, self.width))).transpose(0, 1)

    def missing_row(self, table: Tensor) -> Tensor:
        assert self.missing is not None
        return self.at_centre(table) + self.missing[:, None]

    def _whole_table(self) -> Tensor:
        """A missing value gets a last row of its own, which costs no pass over the output."""
        table = self.table()
        return table if self.missing is None else torch.cat([table, self.missing_row(table)], dim=1)

    def embed(self, x: Tensor, missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        table = self._whole_table() if self.frozen_table is None else self.frozen_table
        first, weights = self.place(x)
        if self.missing is not None:
            further, missing = len(weights), missing & self.seen
            first = torch.maximum(first, missing.to(first.dtype) * (table.shape[1] - 1 - further))
            if further:
                only_last = (torch.arange(further, device=x.device) == further - 1).to(x.dtype)
                weights = torch.where(missing, only_last[:, None, None], weights)
        return weighted_rows(table, first, weights, dtype)
