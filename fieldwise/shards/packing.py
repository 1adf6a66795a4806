"""Raw rows to the packed rows that shards hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column, to_weights
from fieldwise.data.hashing import hash_tokens
from fieldwise.data.label import Label
from fieldwise.shards.table import Packed, RowLayout
from fieldwise.stats.transform import Transform
from fieldwise.stats.vocabulary import Vocabulary

# Turning fields into rows is several times faster on pieces that fit the cache.
TRANSPOSE_ROWS = 1024


@dataclass(frozen=True)
class Packer:
    transform: Transform
    label: Label
    weight: str | None = None
    group: str | None = None
    slices: Sequence[Vocabulary] = ()

    @property
    def layout(self) -> RowLayout:
        return RowLayout(
            len(self.transform.numeric), len(self.transform.categorical), len(self.slices), bool(self.group)
        )

    @property
    def fields(self) -> list[str]:
        return [rule.name for rule in self.transform.numeric] + [field.name for field in self.transform.categorical]

    @property
    def columns(self) -> list[str]:
        others = (self.label.name, self.weight, self.group, *(vocabulary.name for vocabulary in self.slices))
        return [*self.fields, *filter(None, others)]

    def slice_values(self) -> dict[str, list[str]]:
        return {vocabulary.name: ["(missing)", "(other)", *vocabulary.tokens] for vocabulary in self.slices}

    def pack(self, columns: Mapping[str, Column]) -> Packed:
        layout, rows = self.layout, len(columns[self.label.name])
        packed = np.empty((rows, layout.words), np.int32)
        floats = packed.view(np.float32)
        floats[:, layout.LABEL] = self.label.read(columns)
        floats[:, layout.WEIGHT] = to_weights(columns[self.weight], self.weight) if self.weight else 1
        _copy_rows(self.transform.inputs(columns, rows), floats[:, layout.inputs])
        _copy_rows(self.transform.ids(columns, rows), packed[:, layout.ids])
        packed[:, layout.slice_ids] = Transform((), self.slices).ids(columns, rows)
        if self.group:
            packed[:, layout.group] = hash_tokens(columns[self.group], self.group).view(np.int32).reshape(-1, 2)
        return packed


def transposed(rows: NDArray[Any]) -> NDArray[Any]:
    columns = np.empty(rows.shape[::-1], rows.dtype)
    _copy_rows(rows, columns.T)
    return columns


def _copy_rows(source: NDArray[np.generic], target: NDArray[np.generic]) -> None:
    for start in range(0, len(source), TRANSPOSE_ROWS):
        target[start : start + TRANSPOSE_ROWS] = source[start : start + TRANSPOSE_ROWS]
