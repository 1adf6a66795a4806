"""What the training loop needs from a set of ranks."""

import os
import shutil
import sysconfig
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fieldwise.errors import InputError


class Engine(ABC):
    rank: int
    size: int
    local_size: int
    device: torch.device

    @abstractmethod
    def distribute(self, model: nn.Module, optimizer: Optimizer) -> tuple[nn.Module, Optimizer]:
        """Give every rank the weights of rank 0, and return the module and optimiser to train with."""

    @abstractmethod
    def averaged_gradients(self, optimizer: Optimizer) -> AbstractContextManager[None]:
        """After `backward`: within this block, gradients are the mean over the ranks. Clip and step there."""

    @abstractmethod
    def sum(self, values: Tensor) -> Tensor:
        """The element-wise sum over the ranks."""

    @abstractmethod
    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all ranks, in rank order."""

    @abstractmethod
    def close(self) -> None: ...

    def share(self, text: str) -> str:
        """Rank 0's text, on every rank."""
        own = torch.tensor(list(text.encode() if self.rank == 0 else b""), dtype=torch.int64)
        return bytes(self.gather(own).tolist()).decode()


def count_gpus(wanted: str) -> int:
    return 0 if wanted == "cpu" else torch.cuda.device_count()


def choose_device(wanted: str, local_rank: int, local_size: int, assigned: int | None = None) -> torch.device:
    """Each rank takes the GPU that it was `assigned`, or else that of its local rank, if the machine has GPUs."""
    gpus = count_gpus(wanted)
    if not gpus and wanted != "cuda":
        return torch.device("cpu")
    if (local_size if assigned is None else assigned + 1) > gpus:
        remedy = "Lower it, or set" if gpus else "Set"
        raise InputError(
            f"`train.workers` puts {local_size} on a machine with {gpus} GPUs. {remedy} `train.device: cpu`."
        )
    has_compiler = any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
    if not has_compiler or not os.path.exists(f"{sysconfig.get_path('include')}/Python.h"):
        raise InputError(
            "On a GPU, Triton needs a C compiler and Python's headers. Install gcc and python3-dev, "
            "or set `train.device: cpu`."
        )
    return torch.device("cuda", local_rank if assigned is None else assigned)
