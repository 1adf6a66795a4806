"""Measure how long a device stands idle because its next batch has not come."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

# How far the host may run ahead of the GPU. More would pile up batches in its memory, and overstate the progress.
STEPS_AHEAD = 4


def with_waits(batches: Iterable[Tensor], device: torch.device) -> Iterator[tuple[Tensor, float]]:
    """Yield each batch with the seconds of waiting that have not been reported yet."""
    if device.type == "cuda":
        return _with_gpu_waits(batches, device)
    return _with_host_waits(batches)


def _with_host_waits(batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, float]]:
    requested = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - requested
        requested = time.perf_counter()


def _with_gpu_waits(batches: Iterable[Tensor], device: torch.device) -> Iterator[tuple[Tensor, float]]:
    """Use the GPU's clock: while it still works on earlier steps, the host's wait costs nothing.

    Reading that clock blocks the host, so each wait is reported `STEPS_AHEAD` steps late.
    """
    stream = torch.cuda.current_stream(device)

    def timestamp() -> torch.cuda.Event:
        return stream.record_event(torch.cuda.Event(enable_timing=True))

    unreported = deque[tuple[torch.cuda.Event, torch.cuda.Event]]()
    requested = timestamp()
    for batch in batches:
        unreported.append((requested, timestamp()))
        milliseconds = 0.0
        if len(unreported) > STEPS_AHEAD:
            start, end = unreported.popleft()
            end.synchronize()
            milliseconds = start.elapsed_time(end)
        yield batch, milliseconds / 1000
        requested = timestamp()
