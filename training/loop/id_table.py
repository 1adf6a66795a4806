"""Train the table of category vectors in time that follows the batch, not the table."""

import torch
from torch import Tensor

from training.loop.optimizer import EPSILON, SQUARES_DECAY


class IdTableOptimizer:
    """Adam without momentum, which would have to move every row at every step.

    A gradient then moves its row as far as under Adam, but at once. What a row misses while it is not looked up
    (the decay of its squared gradients, of its moving average and of its weights) is made up when it next is.
    """

    def __init__(self, weights: Tensor, weight_decay: float) -> None:
        self.weights = weights.detach()
        self.average = self.weights.clone()
        self.squares = torch.zeros_like(self.weights)
        self._weight_decay = weight_decay
        # The logarithms of those three decays so far, and as they stood at each row's last update.
        self._clock = self.weights.new_zeros(3, dtype=torch.float64)
        self._updated = self.weights.new_zeros(len(weights), 3, dtype=torch.float64)

    def step(self, rows: Tensor, gradients: Tensor, steps: Tensor, rate: Tensor, average_decay: Tensor) -> None:
        """A row may be listed several times, each time with its whole gradient. The last three are float64 scalars."""
        decays = torch.stack([torch.full_like(rate, SQUARES_DECAY), average_decay, 1 - rate * self._weight_decay])
        self._clock += decays.clamp(min=1e-30).log()
        squares_kept, average_kept, weights_kept = self._kept(self._updated.index_select(0, rows))

        squares = self.squares.index_select(0, rows).mul_(squares_kept)
        squares.addcmul_(gradients, gradients, value=1 - SQUARES_DECAY)
        scale = (squares / (1 - SQUARES_DECAY**steps)).sqrt_().add_(EPSILON)
        old = self.weights.index_select(0, rows)
        new = (old * weights_kept).addcdiv_(gradients * -rate, scale)
        averages = torch.lerp(old, self.average.index_select(0, rows), average_kept)
        averages += (new - old) * (1 - average_decay)

        for table, values in ((self.weights, new), (self.squares, squares), (self.average, averages)):
            table.index_copy_(0, rows, values)
        self._updated.index_copy_(0, rows, self._clock.expand(len(rows), 3))

    def catch_up(self) -> None:
        """Bring every row up to date, before the table is evaluated or stored."""
        squares_kept, average_kept, weights_kept = self._kept(self._updated)
        self.squares.mul_(squares_kept)
        self.weights.mul_(weights_kept)
        torch.lerp(self.weights, self.average, average_kept, out=self.average)
        self._clock.zero_()
        self._updated.zero_()

    def _kept(self, updated: Tensor) -> tuple[Tensor, ...]:
        return (self._clock - updated).float().exp_().split(1, dim=1)
