"""What the training loop needs from a set of ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

# Call it before reading the result of an exchange. On a GPU it blocks the stream, and not the host.
Wait = Callable[[], object]


class Engine(ABC):
    """One rank's connection to the others. All ranks must call the same methods in the same order."""

    rank: int
    size: int  # the number of ranks on all hosts
    local_size: int  # the number of ranks on this host
    device: torch.device

    @abstractmethod
    def broadcast(self, tensors: Mapping[str, Tensor]) -> None:
        """Overwrite the tensors on every rank with those of rank 0."""

    @abstractmethod
    def start_sum(self, name: str, values: Tensor) -> Wait:
        """Start to replace `values` by their element-wise sum over the ranks. `name` identifies the exchange."""

    @abstractmethod
    def start_gather(self, name: str, rows: Tensor, gathered: Tensor) -> Wait:
        """Start to fill `gathered` with the rows of all ranks, in rank order. All must have equally many rows."""

    @abstractmethod
    def gather(self, rows: Tensor) -> Tensor:
        """Return the rows of all ranks, in rank order. Their numbers may differ, so the host waits to learn them."""

    @abstractmethod
    def close(self) -> None:
        """Leave the other ranks."""

    def sum(self, values: Tensor) -> Tensor:
        """Return the element-wise sum over the ranks."""
        total = values.clone()
        if self.size > 1:
            wait = self.start_sum(f"sum.{values.numel()}", total)
            wait()
        return total

    def share(self, text: str) -> str:
        """Return rank 0's text on every rank."""
        sent = text.encode() if self.rank == 0 else b""
        received = self.gather(torch.tensor(list(sent), dtype=torch.int64))
        return bytes(received.tolist()).decode()
