"""Choose the training settings that the config leaves open, from the size of the data and from the hardware."""

import math
from typing import Literal

import torch

from fieldwise.config.settings import TrainSettings
from training.engines import Engine
from training.engines.devices import device_name
from training.manifest import Runtime

GPU_BATCH = 4096  # rows that keep one GPU busy
MIN_BATCH = 32
STEPS_PER_EPOCH = 100
MIN_AVERAGED_STEPS = 50
MAX_AVERAGED_STEPS = 2000
COMPILE_FROM_ROWS = 50_000_000  # on an H100, a shorter run does not earn back the time that compiling takes


def choose_runtime(settings: TrainSettings, engine: Engine, rank_rows: int, has_user_parts: bool) -> Runtime:
    """Describe how training will run. `settings` already holds the chosen learning rate and `compile`."""
    return Runtime(
        device=device_name(engine.device),
        ranks=engine.size,
        rank_rows=rank_rows,
        learning_rate=settings.learning_rate,
        precision=choose_precision(settings, engine.device),
        compiled=bool(settings.compile),
        replayed=choose_replay(settings, engine.device, has_user_parts),
    )


def choose_batch_size(settings: TrainSettings, rows: int, gpus: int = 0) -> int:
    """Return the batch size over all ranks.

    The default is the power of two that gives about 100 steps an epoch, but no more than it takes to fill every GPU.
    """
    if settings.batch_size:
        return settings.batch_size
    exponent = round(math.log2(max(rows, 1) / STEPS_PER_EPOCH))
    batch_size = max(2**exponent, MIN_BATCH)
    return min(batch_size, GPU_BATCH * max(gpus, 1))


def choose_learning_rate(settings: TrainSettings, batch_size: int, is_trained: bool) -> float:
    """Return the configured rate, scaled for a large default batch and for a model that `is_trained` already."""
    rate = settings.learning_rate
    if not settings.batch_size and batch_size > GPU_BATCH:
        rate *= math.sqrt(batch_size / GPU_BATCH)  # a batch for several GPUs takes fewer steps, so they are longer
    if is_trained:
        rate *= settings.warm_rate
    return rate


def choose_average(settings: TrainSettings, steps_per_epoch: int) -> float:
    """Return the decay of the weights' moving average. By default the average spans about half an epoch."""
    if settings.average is not None:
        return settings.average
    averaged_steps = min(max(steps_per_epoch / 2, MIN_AVERAGED_STEPS), MAX_AVERAGED_STEPS)
    return 1 - 1 / averaged_steps


def choose_precision(settings: TrainSettings, device: torch.device) -> Literal["float32", "bfloat16"]:
    if settings.precision != "auto":
        return settings.precision
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float32"


def choose_compile(settings: TrainSettings, rows: int, device: torch.device, has_user_parts: bool) -> bool | None:
    """Return the value for `train.compile`. None leaves the step uncompiled, but lets `choose_replay` decide."""
    if settings.compile is not None:
        return settings.compile
    if device.type == "cuda" and rows >= COMPILE_FROM_ROWS and not has_user_parts:
        return True
    return None


def choose_replay(settings: TrainSettings, device: torch.device, has_user_parts: bool) -> bool:
    """Return whether the step is replayed as a CUDA graph."""
    if device.type != "cuda":
        return False
    if settings.compile is not None:
        return settings.compile
    return not has_user_parts  # a user's encoder or backbone may do what a graph cannot repeat


def choose_dim(dim: int | None, fields: int) -> int:
    """Return the width of a field's vector.

    More fields get narrower vectors, so that the first layer neither overfits nor takes most of the time.
    """
    if dim:
        return dim
    if fields <= 64:
        return 16
    if fields <= 192:
        return 8
    return 4
