"""How long a device stands idle because its next batch has not come."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

STEPS_AHEAD = 4  # of the GPU. More would only pile up batches in its memory, and make the progress read too high


def with_waits(batches: Iterable[Tensor], device: torch.device) -> Iterator[tuple[Tensor, float]]:
    """Each batch, with seconds of waiting that have not been counted yet."""
    return _with_gpu_waits(batches, device) if device.type == "cuda" else _with_host_waits(batches)


def _with_host_waits(batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, float]]:
    asked = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - asked
        asked = time.perf_counter()


def _with_gpu_waits(batches: Iterable[Tensor], device: torch.device) -> Iterator[tuple[Tensor, float]]:
    """By the GPU's own clock: while it works on earlier steps, the host's wait costs nothing."""
    stream = torch.cuda.current_stream(device)

    def mark() -> torch.cuda.Event:
        return stream.record_event(torch.cuda.Event(enable_timing=True))

    waits = deque[tuple[torch.cuda.Event, torch.cuda.Event]]()
    asked = mark()
    for batch in batches:
        waits.append((asked, mark()))
        milliseconds = 0.0
        if len(waits) > STEPS_AHEAD:
            start, end = waits.popleft()
            end.synchronize()
            milliseconds = start.elapsed_time(end)
        yield batch, milliseconds / 1000
        asked = mark()
