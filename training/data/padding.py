"""Give every batch of a run the same shape, by filling it up with rows that count for nothing."""

import torch
from torch import Tensor

from fieldwise.shards.layout import RowLayout

PADDING_WEIGHT = -1.0  # no real row has this weight, so a batch itself says which of its rows are padding


class Batch:
    """Packed rows in one tensor that keeps its shape and its address, as a replayed graph needs.

    A row is a sequence of 32-bit words. The properties pick its parts out of them, each in its type.
    """

    def __init__(self, rows: int, layout: RowLayout, device: torch.device) -> None:
        self.layout = layout
        self._float_blocks = {block.name for block in layout.blocks if block.dtype == "float32"}
        padding_row = torch.zeros(layout.words)
        padding_row[layout.weight] = PADDING_WEIGHT
        self._padding_row = padding_row.view(torch.int32).to(device)
        self.words = self._padding_row.repeat(rows, 1)

    def __len__(self) -> int:
        return len(self.words)

    def load(self, words: Tensor) -> None:
        """Copy these packed rows into the batch, and pad the rest of it."""
        rows = len(words)
        self.words[:rows] = words
        if rows < len(self):
            self.words[rows:] = self._padding_row

    @property
    def blocks(self) -> dict[str, Tensor]:
        """The model's input: each kind of field's values, by the name of their block."""
        return {name: self.block(name) for name in self.layout.spans}

    def block(self, name: str) -> Tensor:
        """Return one block, (rows, width)."""
        span = self.layout.spans[name]
        if name in self._float_blocks:
            return self._floats[:, span].contiguous()  # as the encoders' kernels need it
        return self.words[:, span]

    @property
    def task_labels(self) -> Tensor:
        """The labels of all tasks, (rows, tasks)."""
        return self._floats[:, self.layout.labels]

    @property
    def weights(self) -> Tensor:
        """Each row's weight in the loss, which is zero for padding."""
        return self._floats[:, self.layout.weight].clamp(min=0)

    @property
    def is_real(self) -> Tensor:
        """True for the rows that are not padding."""
        return self._floats[:, self.layout.weight] >= 0

    @property
    def _floats(self) -> Tensor:
        return self.words.view(torch.float32)
