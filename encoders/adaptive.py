"""DAE (Shen et al. 2023) and DAES (Liu et al. 2026), following NumEmbBench."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from encoders.base import Positive, Share, Size, small, uniform, xavier, zeros
from encoders.ops.kernels.plain import project
from encoders.running import RunningQuantiles
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics

RESERVOIR_ROWS = 100_000
REFRESH_EVERY = 100
CONTEXT_FIELDS = 3


class Dae(RunningQuantiles):
    """A softmax over the distances to the mean of all batches' quantiles."""

    batches: Tensor

    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        quantiles: Size = 32,
        hidden: Size = 32,
        temperature: Positive = 1.0,
        running: bool = True,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling, quantiles, running)
        self.temperature = temperature
        self.register_buffer("batches", torch.tensor(0))
        self.first, self.first_bias = xavier(stats.width, quantiles, hidden), zeros(stats.width, hidden)
        self.second, self.second_bias = xavier(stats.width, hidden, quantiles), zeros(stats.width, quantiles)
        self.vectors = small(stats.width, quantiles, dim)

    def update(self, rows: Tensor, is_real: Tensor) -> None:
        self.batches += 1
        self.quantiles += (self.quantiles_of(rows) - self.quantiles) / self.batches

    def encode(self, x: Tensor) -> Tensor:
        distances = (self.scaling(x)[..., None] - self.quantiles).abs()
        hidden = (project(distances, self.first) + self.first_bias).relu()
        scores = project(hidden, self.second) + self.second_bias
        return project((scores / self.temperature).softmax(dim=-1), self.vectors)


class Daes(RunningQuantiles):
    """Progress through the quantiles of a reservoir of rows, modulated by the smallest categorical fields."""

    reservoir: Tensor
    rows_seen: Tensor

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings, bins: int, blend: float, running: bool) -> None:
        super().__init__(stats, dim, scaling, bins + 1, running)
        self.blend = blend
        by_size = sorted((field.size, name, place) for place, (name, field) in enumerate(stats.categorical.items()))
        self.context_fields = [place for *_, place in by_size[:CONTEXT_FIELDS]]
        self.stand_in = None if by_size else small(dim)
        self.vectors = small(stats.width, bins, dim)
        size = min(RESERVOIR_ROWS, stats.rows) * running
        self.register_buffer("reservoir", torch.full((size, stats.width), torch.nan))
        self.register_buffer("rows_seen", torch.tensor(0), persistent=False)
        self.batches_seen = 0  # in a buffer, reading it would wait for the GPU

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.batches_seen, int(self.rows_seen)])

    def set_extra_state(self, state: Tensor) -> None:
        self.batches_seen = int(state[0])
        self.rows_seen.copy_(state[1])

    def update(self, rows: Tensor, is_real: Tensor) -> None:
        size = len(self.reservoir)
        numbers = self.rows_seen + is_real.cumsum(0) - 1
        slots = torch.where(numbers < size, numbers, _scramble(numbers) % (numbers + 1).clamp(min=1))
        is_kept = is_real & (slots < size)
        slots = slots % size
        # Every row writes to a slot, so that no shape depends on the draws. It writes what the slot should end up with.
        candidates = torch.where(is_kept, torch.arange(len(rows), device=rows.device), -1)
        newest = slots.new_full((size,), -1).scatter_reduce(0, slots, candidates, "amax")[slots]
        values = torch.where(newest[:, None] >= 0, rows[newest], self.reservoir[slots])
        self.reservoir.index_copy_(0, slots, values)
        self.rows_seen += is_real.sum()

    def finish_batch(self) -> None:
        if self.batches_seen % REFRESH_EVERY == 0:
            self.quantiles.copy_(self.quantiles_of(self.reservoir))
        self.batches_seen += 1

    def progress(self, x: Tensor) -> Tensor:
        """(batch, fields, bins). A bin between tied quantiles is passed at once, unless it is the last."""
        low, high = self.quantiles[:, :-1], self.quantiles[:, 1:]
        scaled = torch.maximum(self.scaling(x), self.quantiles[:, 0])[..., None]
        passed = (scaled >= high) & (self.levels[1:] < 1)
        within = ((scaled - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        return torch.where(high - low > 1e-12, within, passed.to(x.dtype))

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        raise NotImplementedError

    def encode_in_context(self, x: Tensor, context: Tensor | None) -> Tensor:
        if self.stand_in is not None:
            summary = self.stand_in[None]
        elif context is None:
            summary = x.new_zeros(1, self.vectors.shape[2])
        else:
            summary = torch.stack([context[:, place] for place in self.context_fields]).mean(dim=0)
        progress = self.progress(x)
        return project(torch.lerp(progress, self.modulate(progress, summary), self.blend), self.vectors)


def _scramble(numbers: Tensor) -> Tensor:
    """62 random bits for each row's number, so that every rank, and a resumed run, replaces the same rows."""
    low_bits = (1 << 31) - 1
    left, right = numbers >> 31 & low_bits, numbers & low_bits
    for salt in range(1, 5):  # a Feistel network, whose products stay below 2^63
        mixed = (right + salt) * 0x5BD1E995
        left, right = right, left ^ ((mixed ^ mixed >> 29) & low_bits)
    return left << 31 | right


class DaesGate(Daes):
    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bins: Size = 10,
        blend: Share = 0.2,
        running: bool = True,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling, bins, blend, running)
        self.gates = xavier(stats.width, bins, dim)

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        return (
            progress * functional.linear(context, self.gates.flatten(0, 1)).unflatten(1, self.gates.shape[:2]).sigmoid()
        )


class DaesTran(Daes):
    def __init__(
        self,
        stats: Statistics,
        dim: int,
        *,
        bins: Size = 16,
        blend: Share = 0.5,
        running: bool = True,
        scaling: Scalings = "zscore",
    ) -> None:
        super().__init__(stats, dim, scaling, bins, blend, running)
        self.gates = uniform(stats.width, bins, bins, dim, bound=math.sqrt(6 / (bins * bins + dim)))

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        matrices = functional.linear(context, self.gates.flatten(0, 2)).unflatten(1, self.gates.shape[:3])
        return (matrices * progress[:, :, None]).sum(dim=-1).sigmoid()
