"""DAE (Shen et al. 2023) and DAES (Liu et al. 2026), following NumEmbBench."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from encoders.binning import BIN_TUNING
from encoders.interface import Keys, Tuning
from encoders.ops.kernels.plain import project
from encoders.options import Positive, Share, Size
from encoders.parameters import normal_parameter, uniform_parameter, xavier_parameter, zero_parameter
from encoders.running import RunningQuantiles
from encoders.scaling import Scalings
from fieldwise.stats.statistics import Statistics

RESERVOIR_ROWS = 100_000
REFRESH_EVERY_BATCHES = 100
CONTEXT_FIELDS = 3


class Dae(RunningQuantiles):
    """A softmax over the distances from the value to each quantile. A quantile is its mean over all batches."""

    tuning = Tuning("temperature", (0.2, 5.0, 0.05))
    is_smooth = True
    step_counters = ("batches",)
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
        self.first = xavier_parameter(stats.width, quantiles, hidden)
        self.first_bias = zero_parameter(stats.width, hidden)
        self.second = xavier_parameter(stats.width, hidden, quantiles)
        self.second_bias = zero_parameter(stats.width, quantiles)
        self.vectors = normal_parameter(stats.width, quantiles, dim)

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

    tuning = BIN_TUNING
    reservoir: Tensor  # (rows, fields): a uniform sample of the scaled rows so far
    rows_seen: Tensor

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings, bins: int, blend: float, running: bool) -> None:
        super().__init__(stats, dim, scaling, bins + 1, running)
        self.blend = blend
        self.context_fields = _smallest_categorical_fields(stats)
        self.stand_in = None if self.context_fields else normal_parameter(dim)  # the context where there is none
        self.vectors = normal_parameter(stats.width, bins, dim)
        size = min(RESERVOIR_ROWS, stats.rows) if running else 0
        self.register_buffer("reservoir", torch.full((size, stats.width), torch.nan))
        self.register_buffer("rows_seen", torch.tensor(0), persistent=False)
        self.batches_seen = 0  # in a buffer, reading it would wait for the GPU

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.batches_seen, int(self.rows_seen)])

    def set_extra_state(self, state: Tensor) -> None:
        self.batches_seen = int(state[0])
        self.rows_seen.copy_(state[1])

    def update(self, rows: Tensor, is_real: Tensor) -> None:
        """Reservoir sampling: row n takes slot n while there is room, and then a random slot with chance size / n."""
        size = len(self.reservoir)
        row_numbers = self.rows_seen + is_real.cumsum(0) - 1
        random_slots = _scramble(row_numbers) % (row_numbers + 1).clamp(min=1)
        slots = torch.where(row_numbers < size, row_numbers, random_slots)
        is_kept = is_real & (slots < size)
        slots = slots % size
        # Every row writes to a slot, so that no shape depends on the draws. It writes what the slot should end up with.
        kept_rows = torch.where(is_kept, torch.arange(len(rows), device=rows.device), -1)
        newest_in_slot = slots.new_full((size,), -1).scatter_reduce(0, slots, kept_rows, "amax")[slots]
        values = torch.where(newest_in_slot[:, None] >= 0, rows[newest_in_slot], self.reservoir[slots])
        self.reservoir.index_copy_(0, slots, values)
        self.rows_seen += is_real.sum()

    def finish_batch(self) -> None:
        if self.batches_seen % REFRESH_EVERY_BATCHES == 0:
            self.quantiles.copy_(self.quantiles_of(self.reservoir))
        self.batches_seen += 1

    def progress(self, x: Tensor) -> Tensor:
        """How far each value has come through each bin, from 0 to 1: (batch, fields, bins).

        A bin between tied quantiles is passed at once, unless it is the last.
        """
        low = self.quantiles[:, :-1]
        high = self.quantiles[:, 1:]
        scaled = torch.maximum(self.scaling(x), self.quantiles[:, 0])[..., None]
        passed = (scaled >= high) & (self.levels[1:] < 1)
        within = ((scaled - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        return torch.where(high - low > 1e-12, within, passed.to(x.dtype))

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        """Adjust `progress` by one context vector a row, (batch, dim)."""
        raise NotImplementedError

    def field_axes(self, keys: Keys) -> dict[str, list[list[Keys]]]:
        axes = super().field_axes(keys)
        axes.pop("stand_in", None)  # its length may equal the number of fields by chance
        return axes

    def encode_in_context(self, x: Tensor, context: Tensor | None) -> Tensor:
        if self.stand_in is not None:
            summary = self.stand_in[None]
        elif context is None:
            summary = x.new_zeros(1, self.vectors.shape[2])
        else:
            summary = torch.stack([context[:, index] for index in self.context_fields]).mean(dim=0)
        progress = self.progress(x)
        blended = torch.lerp(progress, self.modulate(progress, summary), self.blend)
        return project(blended, self.vectors)


def _smallest_categorical_fields(stats: Statistics) -> list[int]:
    """The indices of the categorical fields with the fewest ids. Their names break ties."""
    fields = list(stats.categorical.values())
    by_size = sorted(range(len(fields)), key=lambda index: (fields[index].size, fields[index].name))
    return by_size[:CONTEXT_FIELDS]


def _scramble(numbers: Tensor) -> Tensor:
    """62 random bits for each row's number, so that every rank, and a resumed run, replaces the same rows."""
    low_bits = (1 << 31) - 1
    left = (numbers >> 31) & low_bits
    right = numbers & low_bits
    for salt in range(1, 5):  # a Feistel network, whose products stay below 2^63
        mixed = (right + salt) * 0x5BD1E995
        left, right = right, left ^ ((mixed ^ (mixed >> 29)) & low_bits)
    return (left << 31) | right


class DaesGate(Daes):
    """The context sets a gate on each bin."""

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
        self.gates = xavier_parameter(stats.width, bins, dim)

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        scores = functional.linear(context, self.gates.flatten(0, 1)).unflatten(1, self.gates.shape[:2])
        return progress * scores.sigmoid()


class DaesTran(Daes):
    """The context sets a matrix that mixes the bins."""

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
        self.gates = uniform_parameter(stats.width, bins, bins, dim, bound=math.sqrt(6 / (bins * bins + dim)))

    def modulate(self, progress: Tensor, context: Tensor) -> Tensor:
        matrices = functional.linear(context, self.gates.flatten(0, 2)).unflatten(1, self.gates.shape[:3])
        return (matrices * progress[:, :, None]).sum(dim=-1).sigmoid()
