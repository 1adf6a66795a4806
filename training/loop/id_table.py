"""The optimiser of the id table. A step takes time in proportion to the batch, however large the table is."""

from typing import NamedTuple

import torch
from torch import Tensor

from training.loop.optimizer import EPSILON, SQUARES_DECAY

MIN_DECAY = 1e-30  # a decay of zero has no logarithm


class _Decays(NamedTuple):
    """For each row, the factors that it has missed since its last update. Each is (rows, 1)."""

    squares: Tensor
    average: Tensor
    weights: Tensor


class IdTableOptimizer:
    """AdamW without momentum, which would have to move every row at every step.

    A gradient moves its row as far as under Adam, but all at once. Three decays apply to every row at every step: that
    of its squared gradients, of its moving average and of its weights. A row makes them up when it is next looked up.
    """

    def __init__(self, weights: Tensor, weight_decay: float) -> None:
        self.weights = weights.detach()
        self.average = self.weights.clone()
        self.squares = torch.zeros_like(self.weights)
        self._weight_decay = weight_decay
        # The summed logarithms of the three decays: over all steps so far, and up to each row's last update.
        decay_count = len(_Decays._fields)
        self._log_decays = self.weights.new_zeros(decay_count, dtype=torch.float64)
        self._log_decays_at_update = self.weights.new_zeros(len(weights), decay_count, dtype=torch.float64)

    def step(self, rows: Tensor, gradients: Tensor, steps: Tensor, rate: Tensor, average_decay: Tensor) -> None:
        """Update `rows`. A row may be listed several times, each time with its whole gradient.

        `steps` (which counts this one), `rate` and `average_decay` are float64 scalars.
        """
        decays = torch.stack([torch.full_like(rate, SQUARES_DECAY), average_decay, 1 - rate * self._weight_decay])
        self._log_decays += decays.clamp(min=MIN_DECAY).log()
        missed = self._decays_since(self._log_decays_at_update.index_select(0, rows))

        squares = self.squares.index_select(0, rows).mul_(missed.squares)
        squares.addcmul_(gradients, gradients, value=1 - SQUARES_DECAY)
        bias_correction = 1 - SQUARES_DECAY**steps
        denominator = (squares / bias_correction).sqrt_().add_(EPSILON)
        old_weights = self.weights.index_select(0, rows)
        new_weights = (old_weights * missed.weights).addcdiv_(gradients * -rate, denominator)
        # The average moved towards the old weights at every step, and this step's change is then added to it.
        averages = torch.lerp(old_weights, self.average.index_select(0, rows), missed.average)
        averages += (new_weights - old_weights) * (1 - average_decay)

        self.weights.index_copy_(0, rows, new_weights)
        self.squares.index_copy_(0, rows, squares)
        self.average.index_copy_(0, rows, averages)
        self._log_decays_at_update.index_copy_(0, rows, self._log_decays.expand(len(rows), -1))

    def catch_up(self) -> None:
        """Bring every row up to date, before the table is evaluated or stored."""
        missed = self._decays_since(self._log_decays_at_update)
        self.squares.mul_(missed.squares)
        self.weights.mul_(missed.weights)
        torch.lerp(self.weights, self.average, missed.average, out=self.average)
        self._log_decays.zero_()
        self._log_decays_at_update.zero_()

    def _decays_since(self, log_decays_at_update: Tensor) -> _Decays:
        factors = (self._log_decays - log_decays_at_update).float().exp_()
        return _Decays(*factors.split(1, dim=1))
