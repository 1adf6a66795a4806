"""Train the table of category vectors in time that follows the batch, not the table."""

import math

import torch
from torch import Tensor

from training.engines import Engine

SQUARES_DECAY, EPSILON = 0.999, 1e-8  # as in Adam


class IdTableOptimizer:
    """Adam without momentum, which would have to move every row at every step.

    A gradient then moves its row as far as under Adam, but at once. What a row misses while it is not looked up
    (the decay of its squared gradients, of its moving average and of its weights) is made up when it next is.
    """

    def __init__(self, weights: Tensor, engine: Engine) -> None:
        self.weights, self.engine = weights.detach(), engine
        self.average, self.squares = self.weights.clone(), torch.zeros_like(self.weights)
        # The logarithms of those three decays so far, and as they stood at each row's last update.
        self._clock = self.weights.new_zeros(3, dtype=torch.float64)
        self._updated = self.weights.new_zeros(len(weights), 3, dtype=torch.float64)
        self._slots = self.weights.new_zeros(len(weights), dtype=torch.int64)

    def merge(self, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From this rank's lookups to rows, each one's gradient over all ranks, and the norm of the whole."""
        rows, gradients = rows.flatten(), gradients.flatten(0, 1)
        if self.engine.size > 1:
            both = self.engine.gather(torch.cat([rows.int()[:, None], gradients.view(torch.int32)], dim=1))
            rows, gradients = both[:, 0].long(), both[:, 1:].view(torch.float32) / self.engine.size
        numbers = torch.arange(len(rows), device=rows.device)
        slots = self._slots.scatter_reduce_(0, rows, numbers, "amax", include_self=False)[rows]
        return self._merge_distinct(rows, gradients, slots) if rows.is_cpu else self._merge_all(rows, gradients, slots)

    @staticmethod
    def _merge_distinct(rows: Tensor, gradients: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_last = slots == torch.arange(len(rows))
        distinct = rows[is_last]
        totals = gradients.new_zeros(len(distinct), gradients.shape[1])
        totals.index_add_(0, (is_last.cumsum(0) - 1)[slots], gradients)
        return distinct, totals, torch.linalg.vector_norm(totals)

    @staticmethod
    def _merge_all(rows: Tensor, gradients: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Counting the distinct rows would wait for the GPU, so a row that repeats gets the same update again."""
        # Unlike `index_add_`, this sums in a fixed order on a GPU, so the ranks' tables stay equal.
        totals = torch.ops.aten.embedding_dense_backward(gradients.contiguous(), slots, len(rows), -1, False)
        return rows, totals[slots], torch.linalg.vector_norm(totals)

    def step(self, rows: Tensor, gradients: Tensor, steps: int, rate: float, shrink: float, average: float) -> None:
        """`shrink` and `average` are what this step keeps of the weights and of their moving average."""
        for place, decay in enumerate((SQUARES_DECAY, average, shrink)):
            self._clock[place].add_(math.log(max(decay, 1e-30)))
        kept = self._kept(self._updated.index_select(0, rows))
        old, squares, averages = (own.index_select(0, rows) for own in (self.weights, self.squares, self.average))
        squares.mul_(kept[0]).addcmul_(gradients, gradients, value=1 - SQUARES_DECAY)
        scale = (squares / (1 - SQUARES_DECAY**steps)).sqrt_().add_(EPSILON)
        new = (old * kept[2]).addcdiv_(gradients, scale, value=-rate)
        averages = torch.lerp(old, averages, kept[1]).add_(new - old, alpha=1 - average)
        for table, values in ((self.weights, new), (self.squares, squares), (self.average, averages)):
            table.index_copy_(0, rows, values)
        self._updated.index_copy_(0, rows, self._clock.expand(len(rows), 3))

    def catch_up(self) -> None:
        """Bring every row up to date, before the table is evaluated or stored."""
        kept = self._kept(self._updated)
        self.squares.mul_(kept[0])
        self.weights.mul_(kept[2])
        torch.lerp(self.weights, self.average, kept[1], out=self.average)
        self._clock.zero_()
        self._updated.zero_()

    def _kept(self, updated: Tensor) -> tuple[Tensor, ...]:
        return (self._clock - updated).float().exp_().split(1, dim=1)
