"""Turn raw rows into the packed rows that shards hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldwise.data.columns import Column
from fieldwise.data.hashing import hash_tokens
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary
from fieldwise.data.numbers import to_weights
from fieldwise.data.tasks import Task
from fieldwise.shards.layout import GROUP_WORDS, Block, Packed, RowLayout
from fieldwise.shards.transposing import copy_rows
from fieldwise.stats.transform import Transform


@dataclass(frozen=True)
class Packer:
    """Everything that is needed to pack a row. It is small enough to send to every Spark task."""

    transform: Transform
    task: Task  # the main one
    weight: str | None = None  # the column of the rows' weights
    group: str | None = None  # the column that metrics are grouped by
    slices: Sequence[Vocabulary] = ()  # one for each column that metrics are sliced by
    other_tasks: Sequence[Task] = ()

    @property
    def tasks(self) -> list[Task]:
        return [self.task, *self.other_tasks]

    @cached_property
    def layout(self) -> RowLayout:
        blocks = tuple(Block(part.name, part.dtype, part.width) for part in self.transform.parts)
        return RowLayout(blocks, slices=len(self.slices), grouped=bool(self.group), tasks=len(self.tasks))

    @property
    def fields(self) -> list[str]:
        return self.transform.fields

    @property
    def columns(self) -> list[str]:
        """The source columns that `pack` reads."""
        columns = list(self.fields)
        for task in self.tasks:
            columns += task.columns
        if self.weight:
            columns.append(self.weight)
        if self.group:
            columns.append(self.group)
        return columns + [vocabulary.name for vocabulary in self.slices]

    def slice_values(self) -> dict[str, list[str]]:
        """Return each slice column's values, in the order of their ids."""
        return {vocabulary.name: ["(missing)", "(other)", *vocabulary.tokens] for vocabulary in self.slices}

    def pack(self, columns: Mapping[str, Column]) -> Packed:
        layout = self.layout
        labels = np.column_stack([task.read(columns) for task in self.tasks])
        rows = len(labels)
        packed = np.empty((rows, layout.words), np.int32)
        floats = packed.view(np.float32)

        floats[:, layout.labels] = labels
        floats[:, layout.weight] = to_weights(columns[self.weight], self.weight) if self.weight else 1
        packed_blocks = layout.blocks_of(packed)
        for part in self.transform.parts:
            copy_rows(part.apply(columns, rows), packed_blocks[part.name])
        for index, vocabulary in enumerate(self.slices):
            packed[:, layout.slice_ids.start + index] = vocabulary.ids(columns[vocabulary.name])
        if self.group:
            hashes = hash_tokens(columns[self.group], self.group)
            packed[:, layout.group] = hashes.view(np.int32).reshape(rows, GROUP_WORDS)
        return packed
