"""Quantiles that are learnt from the training batches, and stay the same on every rank."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, distributed

from encoders.base import NumericEncoder
from encoders.interface import Floats
from encoders.scaling import Scalings, as_float32
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.stats.statistics import Statistics


def gather_rows(rows: Tensor, counting_on: str | None = None) -> Tensor:
    """The rows of all ranks of the default process group, in rank order; just `rows` if there is none.

    Where the group also has a backend for the CPU, counting the rows on "cpu" avoids a wait for the GPU.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return rows
    size = torch.tensor([len(rows)], device=counting_on or rows.device)
    sizes = [torch.zeros_like(size) for _ in range(distributed.get_world_size())]
    distributed.all_gather(sizes, size)
    counts = [int(rank_size) for rank_size in sizes]
    padded = torch.cat([rows, rows.new_zeros(max(*counts, 1) - len(rows), *rows.shape[1:])])
    parts = [torch.empty_like(padded) for _ in counts]
    distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


class RunningQuantiles(NumericEncoder):
    """Starts from the train split's quantiles. With `running`, `update` then sees each batch of all ranks together."""

    running_buffers = ("quantiles",)
    quantiles: Tensor  # (fields, levels), scaled
    levels: Tensor

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings, levels: int, running: bool) -> None:
        super().__init__(stats, dim, scaling)
        grid = np.linspace(0, 1, levels)
        centred = [_centred_quantiles(field, grid) for field in stats.numeric.values()]
        self.register_buffer("levels", torch.from_numpy(grid).float())
        self.register_buffer("quantiles", self.scaling(as_float32(np.transpose(centred))).T.contiguous())
        self.running = running
        self.is_fed = False  # whether a trainer calls `learn_from` and `finish_batch`, so that a forward pass need not
        self.gather: Callable[[Tensor], Tensor] = gather_rows  # a trainer that is not torch.distributed replaces this

    @torch.compiler.disable  # it talks to the other ranks
    def observe(self, x: Tensor, is_missing: Tensor) -> None:
        if self.is_fed or not self.running:
            return
        inputs = x.masked_fill(is_missing, torch.nan)
        inputs = self.gather(inputs if self.is_real is None else inputs[self.is_real])
        if len(inputs):
            self.learn_from(inputs, inputs.new_ones(len(inputs), dtype=torch.bool))
            self.finish_batch()

    @torch.no_grad()
    def learn_from(self, inputs: Tensor, is_real: Tensor) -> None:
        """Update the quantiles with the rows of all ranks. `is_real` marks those that are no padding."""
        is_absent = inputs.isnan() | ~is_real[:, None]
        self.update(self.scaling(self.filled(inputs)).masked_fill(is_absent, torch.nan), is_real)

    def update(self, rows: Tensor, is_real: Tensor) -> None:
        """`rows` are scaled, and NaN where missing or padding. This may be replayed, so it changes only tensors."""
        raise NotImplementedError

    def finish_batch(self) -> None:
        """Called after each step, outside its compiled graph, for work that only some steps need."""

    def quantiles_of(self, rows: Tensor) -> Tensor:
        """(fields, levels), without the missing values. A field that has only those keeps its current quantiles."""
        ordered = rows.T.sort(dim=1).values  # NaN sorts last
        present_rows = (~ordered.isnan()).sum(dim=1, keepdim=True)
        ranks = self.levels * (present_rows - 1).clamp(min=0)
        lower = ordered.gather(1, ranks.long())
        upper = ordered.gather(1, ranks.ceil().long())
        return torch.where(present_rows > 0, torch.lerp(lower, upper, ranks.frac()), self.quantiles)


def _centred_quantiles(field: NumericField, levels: Floats) -> Floats:
    if not field.varies:
        return np.zeros_like(levels)
    return field.summary.quantiles(levels) - field.center
