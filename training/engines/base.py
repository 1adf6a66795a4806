"""What the training loop needs from a set of ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

# Call it before reading an exchange's result. On a GPU it holds back the stream, and not the host.
Wait = Callable[[], object]


class Engine(ABC):
    rank: int
    size: int
    local_size: int
    device: torch.device

    @abstractmethod
    def broadcast(self, tensors: Mapping[str, Tensor]) -> None:
        """Give every rank the values of rank 0."""

    @abstractmethod
    def start_sum(self, name: str, values: Tensor) -> Wait:
        """Replace `values` by their element-wise sum over the ranks. `name` tells concurrent exchanges apart."""

    @abstractmethod
    def start_gather(self, name: str, rows: Tensor, gathered: Tensor) -> Wait:
        """Fill `gathered` with the rows of all ranks, in rank order. Each has as many, so no sizes are exchanged."""

    @abstractmethod
    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all ranks, in rank order, however many each has. The host waits for their sizes."""

    @abstractmethod
    def close(self) -> None: ...

    def sum(self, values: Tensor) -> Tensor:
        """The element-wise sum over the ranks."""
        total = values.clone()
        if self.size > 1:
            self.start_sum(f"sum.{values.numel()}", total)()
        return total

    def share(self, text: str) -> str:
        """Rank 0's text, on every rank."""
        encoded = torch.tensor(list(text.encode() if self.rank == 0 else b""), dtype=torch.int64)
        return bytes(self.gather(encoded).tolist()).decode()
