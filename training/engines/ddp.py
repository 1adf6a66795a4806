"""PyTorch's own collectives, as its DDP uses them. A single rank needs no process group, and opens no socket."""

import os
from collections.abc import Mapping
from datetime import timedelta

from torch import Tensor, distributed

from encoders.running import gather_rows
from training.engines.base import Engine, Wait
from training.engines.devices import choose_device, open_device

INIT_METHOD = "FIELDWISE_DDP_INIT"
# Other ranks wait while rank 0 runs Spark's stages. A hang in training is ended by `train.stall_seconds`.
WAIT = timedelta(days=2)


class DdpEngine(Engine):
    def __init__(self, device: str) -> None:
        launched = "LOCAL_RANK" in os.environ
        self.rank, self.size = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else (0, 1)
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
        self.device = choose_device(device, local_rank, self.local_size)
        open_device(self.device)
        if self.size > 1:
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            init_method = os.environ.get(INIT_METHOD, "env://")
            distributed.init_process_group(backend, init_method, WAIT, world_size=self.size, rank=self.rank)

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
