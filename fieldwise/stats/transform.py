"""From raw columns to named blocks. Spark's tasks and `Statistics` both run this code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.blocks import BlockDtype
from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import FieldRule


@dataclass(frozen=True)
class BlockTransform:
    """Fills one block, with the columns of one field after those of another."""

    name: str
    dtype: BlockDtype
    rules: Sequence[FieldRule]

    @property
    def fields(self) -> list[str]:
        return [rule.name for rule in self.rules]

    @property
    def width(self) -> int:
        return sum(rule.width for rule in self.rules)

    @cached_property
    def columns(self) -> dict[str, slice]:
        """The columns of the block that each field takes up."""
        columns = {}
        start = 0
        for rule in self.rules:
            columns[rule.name] = slice(start, start + rule.width)
            start += rule.width
        return columns

    def apply(self, columns: Mapping[str, Column], rows: int) -> NDArray[Any]:
        """Return the block, (rows, width). It is laid out column by column, which is quicker to fill."""
        transposed = np.empty((self.width, rows), self.dtype)
        for rule in self.rules:
            transposed[self.columns[rule.name]] = rule.transform(columns[rule.name]).T
        return transposed.T

    def split(self, block: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return each field's part of a block, (rows, the field's width)."""
        return {name: block[:, columns] for name, columns in self.columns.items()}


@dataclass(frozen=True)
class Transform:
    """The part of the statistics that rows pass through. It is small enough to send to every Spark task."""

    parts: tuple[BlockTransform, ...]  # one for each kind of field, even a kind of which there is no field
    read_as_numbers: Sequence[str]  # the fields whose columns a CSV reader should parse as numbers

    @property
    def fields(self) -> list[str]:
        return [name for part in self.parts for name in part.fields]

    def part(self, block: str) -> BlockTransform:
        return next(part for part in self.parts if part.name == block)

    def blocks(self, columns: Mapping[str, Column], rows: int) -> dict[str, NDArray[Any]]:
        return {part.name: part.apply(columns, rows) for part in self.parts}
