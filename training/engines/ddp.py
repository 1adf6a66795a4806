"""The engine that uses `torch.distributed`, as PyTorch's DistributedDataParallel does."""

import os
from collections.abc import Mapping
from datetime import timedelta

from torch import Tensor, distributed

from encoders.running import gather_rows
from fieldwise.ranks import LaunchedRank, launched_rank
from training.engines.base import Engine, Wait
from training.engines.devices import choose_device, open_device

INIT_METHOD_VARIABLE = "FIELDWISE_DDP_INIT"  # tells the ranks where to meet, if not at MASTER_ADDR
# Other ranks wait while rank 0 runs Spark's stages. A hang in training is ended by `train.stall_seconds`.
COLLECTIVE_TIMEOUT = timedelta(days=2)

_ONLY_RANK = LaunchedRank("ddp", rank=0, size=1, local_rank=0, local_size=1)


class DdpEngine(Engine):
    """A single rank needs no process group, and opens no socket."""

    def __init__(self, device: str) -> None:
        launched = launched_rank()
        if launched is None or launched.engine != "ddp":
            launched = _ONLY_RANK
        self.rank = launched.rank
        self.size = launched.size
        self.local_size = launched.local_size
        self.device = choose_device(device, launched.local_rank, launched.local_size)
        open_device(self.device)
        if self.size > 1:
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            init_method = os.environ.get(INIT_METHOD_VARIABLE, "env://")
            distributed.init_process_group(
                backend, init_method, COLLECTIVE_TIMEOUT, world_size=self.size, rank=self.rank
            )

    def broadcast(self, tensors: Mapping[str, Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors.values():
                distributed.broadcast(tensor.detach(), src=0)

    def start_sum(self, name: str, values: Tensor) -> Wait:
        return _wait_for(distributed.all_reduce(values, async_op=True))

    def start_gather(self, name: str, rows: Tensor, gathered: Tensor) -> Wait:
        return _wait_for(distributed.all_gather_into_tensor(gathered, rows, async_op=True))

    def gather(self, rows: Tensor) -> Tensor:
        return gather_rows(rows, "cpu") if self.size > 1 else rows

    def close(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()


def _wait_for(work: distributed.Work | None) -> Wait:
    assert work is not None  # only a blocking call gives none
    return work.wait
