"""Move packed rows to a rank's device, without holding up the work that the device has queued."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldwise.shards.layout import Packed


class _Copy(NamedTuple):
    """A copy to the GPU that may still be under way."""

    source: Packed  # held so that the memory pool does not reuse it during the copy
    words: Tensor
    finished: torch.cuda.Event


def allocate(size: int, device: torch.device | None = None) -> NDArray[np.uint8]:
    """Take `size` bytes of host memory from a pool, which spares page faults.

    For a GPU the memory is pinned, so that it can be copied asynchronously.
    """
    if device is None or device.type != "cuda":
        return np.frombuffer(pa.allocate_buffer(size), np.uint8)
    with torch.cuda.device(device):  # otherwise a new thread would open GPU 0
        return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def to_device(batches: Iterable[Packed], device: torch.device) -> Iterator[Tensor]:
    """Yield each batch as a tensor. On a GPU, the next batch is copied while this one is trained on."""
    if device.type != "cuda":
        yield from map(torch.from_numpy, batches)
        return
    copy_stream = torch.cuda.Stream(device)
    previous = None
    for packed in batches:
        current = _start_copy(packed, device, copy_stream)
        if previous is not None:
            yield _finish_copy(previous, device)
        previous = current
    if previous is not None:
        yield _finish_copy(previous, device)


def _start_copy(packed: Packed, device: torch.device, stream: torch.cuda.Stream) -> _Copy:
    with torch.cuda.stream(stream):
        words = torch.from_numpy(packed).to(device, non_blocking=True)
        return _Copy(packed, words, stream.record_event())


def _finish_copy(copy: _Copy, device: torch.device) -> Tensor:
    copy.finished.synchronize()  # waits only for the copy, which began a step ago
    # The tensor was allocated on the copy's stream, so torch must be told which other stream uses it.
    copy.words.record_stream(torch.cuda.current_stream(device))
    return copy.words
