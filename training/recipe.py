"""The training settings that follow the size of the data unless the config gives them."""

import math

import torch

from fieldwise.settings import TrainSettings


def choose_batch_size(settings: TrainSettings, rows: int) -> int:
    """About a hundred steps an epoch, until batches are large enough to fill a GPU."""
    return settings.batch_size or 1 << min(max(round(math.log2(max(rows, 1) / 100)), 5), 12)


def choose_average(settings: TrainSettings, steps_per_epoch: int) -> float:
    """The average spans half an epoch, but from 50 to 2,000 steps."""
    return 1 - 1 / min(max(steps_per_epoch / 2, 50), 2000) if settings.average is None else settings.average


def choose_patience(settings: TrainSettings, rows: int, steps_per_epoch: int) -> int:
    """On little data, validation AUC is noisy and an epoch is cheap. A few dozen steps show nothing yet."""
    return settings.patience or max(2 if rows > 500_000 else 3, math.ceil(200 / max(steps_per_epoch, 1)))


def choose_bfloat16(settings: TrainSettings, device: torch.device) -> bool:
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def choose_compile(settings: TrainSettings, rows: int, device: torch.device, has_own_parts: bool) -> bool:
    """Only a long run on a GPU earns back the time that compiling takes."""
    pays = device.type == "cuda" and rows >= 5_000_000 and not has_own_parts
    return pays if settings.compile is None else settings.compile


def choose_dim(dim: int | None, fields: int) -> int:
    """Narrower vectors for more fields, so that the first layer neither overfits nor dominates the time."""
    return dim or (16 if fields <= 64 else 8 if fields <= 192 else 4)
