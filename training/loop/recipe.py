"""The training settings that follow the size of the data, and the hardware, unless the config gives them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from fieldwise.config.settings import TrainSettings
from training.engines import Engine
from training.engines.devices import device_name

GPU_BATCH = 4096  # rows that keep one GPU busy
STEPS_PER_EPOCH = 100
COMPILE_FROM_ROWS = 50_000_000  # on an H100, a shorter run does not earn back the time that compiling takes


@dataclass(frozen=True)
class Runtime:
    """How a model is trained. The log, the manifest and the report state it."""

    device: str  # "cpu", or the GPU's name
    ranks: int
    rank_rows: int  # in each rank's batch, padding included
    learning_rate: float
    precision: Literal["float32", "bfloat16"]
    compiled: bool
    replayed: bool  # as a CUDA graph

    def __str__(self) -> str:
        compilation = "compiled" if self.compiled else "not compiled"
        if self.replayed:
            compilation += ", replayed as a CUDA graph"
        return (
            f"{self.ranks} x {self.device}, {self.precision}, {compilation}; "
            f"{self.rank_rows:,} rows a rank, learning rate {self.learning_rate:.3g}"
        )


def choose_runtime(settings: TrainSettings, engine: Engine, rank_rows: int, has_own_parts: bool) -> Runtime:
    return Runtime(
        device=device_name(engine.device),
        ranks=engine.size,
        rank_rows=rank_rows,
        learning_rate=settings.learning_rate,
        precision=choose_precision(settings, engine.device),
        compiled=bool(settings.compile),
        replayed=choose_replay(settings, engine.device, has_own_parts),
    )


def choose_batch_size(settings: TrainSettings, rows: int, gpus: int = 0) -> int:
    """Over all ranks: about a hundred steps an epoch, until the batch is large enough to fill every GPU."""
    power_of_two = 2 ** max(round(math.log2(max(rows, 1) / STEPS_PER_EPOCH)), 5)
    return settings.batch_size or min(power_of_two, GPU_BATCH * max(gpus, 1))


def choose_learning_rate(settings: TrainSettings, batch_size: int, is_trained: bool) -> float:
    """A default batch that has grown past one GPU's takes fewer steps, so it takes longer ones."""
    growth = 1.0 if settings.batch_size else max(batch_size / GPU_BATCH, 1)
    return settings.learning_rate * math.sqrt(growth) * (settings.warm_rate if is_trained else 1)


def choose_average(settings: TrainSettings, steps_per_epoch: int) -> float:
    """The average spans half an epoch, but from 50 to 2,000 steps."""
    return 1 - 1 / min(max(steps_per_epoch / 2, 50), 2000) if settings.average is None else settings.average


def choose_precision(settings: TrainSettings, device: torch.device) -> Literal["float32", "bfloat16"]:
    if settings.precision != "auto":
        return settings.precision
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float32"


def choose_compile(settings: TrainSettings, rows: int, device: torch.device, has_own_parts: bool) -> bool | None:
    """None leaves the step uncompiled, but free to be replayed."""
    if settings.compile is None and device.type == "cuda" and rows >= COMPILE_FROM_ROWS and not has_own_parts:
        return True
    return settings.compile


def choose_replay(settings: TrainSettings, device: torch.device, has_own_parts: bool) -> bool:
    """A user's own parts may do what a graph cannot repeat, so they are replayed only on request."""
    return device.type == "cuda" and (not has_own_parts if settings.compile is None else settings.compile)


def choose_dim(dim: int | None, fields: int) -> int:
    """Narrower vectors for more fields, so that the first layer neither overfits nor dominates the time."""
    return dim or (16 if fields <= 64 else 8 if fields <= 192 else 4)
