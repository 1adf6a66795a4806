"""DAE (Shen et al. 2023) and DAES (Liu et al. 2026), following NumEmbBench."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from encoders.base import Positive, Share, Size, small, uniform, xavier, zeros
from encoders.kernels.plain import project
from encoders.running import RunningQuantiles
from encoders.scaling import Scalings
from fieldwise.statistics import Statistics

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

    def update(self, rows: Tensor) -> None:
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

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings, bins: int, blend: float, running: bool) -> None:
        super().__init__(stats, dim, scaling, bins + 1, running)
        self.blend = blend
        by_size = sorted((field.size, name, place) for place, (name, field) in enumerate(stats.categorical.items()))
        self.context_fields = [place for *_, place in by_size[:CONTEXT_FIELDS]]
        self.stand_in = None if by_size else small(dim)
        self.vectors = small(stats.width, bins, dim)
        size = min(RESERVOIR_ROWS, stats.rows) * running
        self.register_buffer("reservoir", torch.full((size, stats.width), torch.nan))
        self.counters = (0, 0)  # batches and rows seen. In a buffer, reading them would wait for the GPU

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.counters)

    def set_extra_state(self, state: Tensor) -> None:
        self.counters = (int(state[0]), int(state[1]))

    def update(self, rows: Tensor) -> None:
        (batches, seen), size = self.counters, len(self.reservoir)
        # Seeded by the count, so that every rank, and a resumed run, replaces the same rows.
        draws = torch.rand(len(rows), dtype=torch.float64, generator=torch.Generator().manual_seed(batches))
        numbers = torch.arange(seen, seen + len(rows))
        slots = torch.where(numbers < size, numbers, (draws * (numbers + 1)).long()).clamp(max=size)
        newest = torch.full((size + 1,), -1).scatter_reduce(0, slots, numbers - seen, "amax")[:size]
        replaced = (newest >= 0).nonzero()[:, 0]
        targets, sources = (own.to(rows.device, non_blocking=True) for own in (replaced, newest[replaced]))
        self.reservoir.index_copy_(0, targets, rows.index_select(0, sources))
        self.counters = (batches + 1, seen + len(rows))
        if batches % REFRESH_EVERY == 0:
            self.quantiles.copy_(self.quantiles_of(self.reservoir[: seen + len(rows)]))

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
