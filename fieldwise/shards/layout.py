"""Where each value lies in a packed row.

A row is a fixed number of little-endian 32-bit words, in this order:

    labels      float32, one for each task
    weight      float32
    blocks      the model's inputs: one named block for each kind of field
    slice ids   int32, one for each column that metrics are sliced by
    group       a 64-bit hash in two words, if metrics are grouped
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fieldwise.data.blocks import IDS, INPUTS, BlockDtype
from fieldwise.store.records import Record

WORD_BYTES = 4
GROUP_WORDS = 2

# (rows, words). A float32 value is held by its bits.
Packed = NDArray[np.int32]


@dataclass(frozen=True)
class Block:
    """Neighbouring words of a row that have one type, and that the model receives as one array."""

    name: str
    dtype: BlockDtype
    width: int


@dataclass(frozen=True)
class RowLayout:
    """The positions of a row's parts, counted in words."""

    blocks: tuple[Block, ...]
    slices: int = 0
    grouped: bool = False
    tasks: int = 1

    LABEL: ClassVar[int] = 0  # the position of the main task's label

    @property
    def labels(self) -> slice:
        return slice(0, self.tasks)

    @property
    def weight(self) -> int:
        return self.tasks

    @cached_property
    def fields(self) -> slice:
        """The words of all blocks together."""
        start = self.weight + 1
        return slice(start, start + sum(block.width for block in self.blocks))

    @cached_property
    def spans(self) -> dict[str, slice]:
        """The words of each block, by its name."""
        spans = {}
        start = self.fields.start
        for block in self.blocks:
            spans[block.name] = slice(start, start + block.width)
            start += block.width
        return spans

    @property
    def slice_ids(self) -> slice:
        return slice(self.fields.stop, self.fields.stop + self.slices)

    @property
    def group(self) -> slice:
        width = GROUP_WORDS if self.grouped else 0
        return slice(self.slice_ids.stop, self.slice_ids.stop + width)

    @property
    def words(self) -> int:
        return int(self.group.stop)

    @property
    def row_bytes(self) -> int:
        return self.words * WORD_BYTES

    def with_blocks(self, *blocks: Block) -> Self:
        """Return the layout of a row that has these blocks instead, and is otherwise the same."""
        return replace(self, blocks=blocks)

    def no_rows(self) -> Packed:
        return np.empty((0, self.words), np.int32)

    def blocks_of(self, packed: Packed) -> dict[str, NDArray[Any]]:
        """Return each block of these rows by its name. The arrays are views of `packed`."""
        return {block.name: packed.view(block.dtype)[:, self.spans[block.name]] for block in self.blocks}

    def labels_and_weights(self, packed: Packed) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return each row's label for the main task, and its weight."""
        floats = packed.view(np.float32)
        return floats[:, self.LABEL], floats[:, self.weight]

    def groups(self, packed: Packed) -> NDArray[np.uint64]:
        """Return each row's group hash, which is 0 for a row without a group."""
        return np.ascontiguousarray(packed[:, self.group]).view(np.uint64)[:, 0]


class StoredLayout(Record):
    """A `RowLayout` as a manifest holds it.

    Every row begins with the blocks "inputs" and "ids", so only their widths are stored. Any further block describes
    itself, and needs no change here.
    """

    numeric: int  # the width of "inputs"
    categorical: int  # the width of "ids"
    slices: int = 0
    grouped: bool = False
    further_blocks: tuple[Block, ...] = Field(default=(), exclude_if=lambda blocks: not blocks)
    tasks: int = Field(default=1, exclude_if=lambda tasks: tasks == 1)

    @classmethod
    def of(cls, layout: RowLayout) -> Self:
        inputs, ids, *further_blocks = layout.blocks
        stored = cls(
            numeric=inputs.width,
            categorical=ids.width,
            slices=layout.slices,
            grouped=layout.grouped,
            further_blocks=tuple(further_blocks),
            tasks=layout.tasks,
        )
        assert stored.to_layout() == layout, "A stored row must begin with the blocks 'inputs' and 'ids'."
        return stored

    def to_layout(self) -> RowLayout:
        inputs = Block(INPUTS, "float32", self.numeric)
        ids = Block(IDS, "int32", self.categorical)
        return RowLayout((inputs, ids, *self.further_blocks), self.slices, self.grouped, self.tasks)
