"""Packed rows to a tensor on a rank's device, without holding up the work that it has queued."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldwise.shards.table import Packed


def allocate(size: int, device: torch.device | None = None) -> NDArray[np.uint8]:
    """Host memory from a pool, which spares page faults. For a GPU it is pinned, so that copies run unattended."""
    if device is None or device.type != "cuda":
        return np.frombuffer(pa.allocate_buffer(size), np.uint8)
    with torch.cuda.device(device):  # a new thread would open GPU 0
        return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def to_device(batches: Iterable[Packed], device: torch.device) -> Iterator[Tensor]:
    """On a GPU, the next batch is copied on a stream of its own while this one is trained on."""
    if device.type != "cuda":
        yield from map(torch.from_numpy, batches)
        return
    copying = torch.cuda.Stream(device)

    def send(packed: Packed) -> Any:
        with torch.cuda.stream(copying):
            return packed, torch.from_numpy(packed).to(device, non_blocking=True), copying.record_event()

    sending: Iterator[Any] = chain(map(send, batches), [None])
    for (_, words, sent), _ in pairwise(sending):
        sent.synchronize()  # for the copy alone, begun a step ago: the pool may reuse the rows once they are dropped
        words.record_stream(torch.cuda.current_stream(device))
        yield words
