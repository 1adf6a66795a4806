"""PyTorch's DistributedDataParallel. A single rank needs no process group, and opens no socket."""

import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from encoders.running import gather_rows
from training.engines.base import Engine, choose_device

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
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        if self.size > 1:
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            init_method = os.environ.get(INIT_METHOD, "env://")
            distributed.init_process_group(backend, init_method, WAIT, world_size=self.size, rank=self.rank)

    def distribute(self, model: nn.Module, optimizer: Optimizer) -> tuple[nn.Module, Optimizer]:
        if self.size == 1:
            return model, optimizer
        unsure = getattr(model, "has_own_parts", False)  # ours use every parameter, and searching costs time
        # Encoders keep their running state alike by themselves, so buffers need no broadcast at each step.
        # Newer torch deprecates that argument for one that torch 2.11 lacks.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return nn.parallel.DistributedDataParallel(
                model, broadcast_buffers=False, find_unused_parameters=unsure
            ), optimizer

    def averaged_gradients(self, optimizer: Optimizer) -> AbstractContextManager[None]:
        return nullcontext()

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values := values.clone())
        return values

    def gather(self, rows: Tensor) -> Tensor:
        return gather_rows(rows, "cpu") if self.size > 1 else rows

    def close(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()
