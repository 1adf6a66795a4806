"""A table of shards: a Delta table of packed rows, and the manifest that lets training read it without Delta."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from fieldwise.data.split import SPLITS
from fieldwise.errors import InputError
from fieldwise.shards.files import RowGroup, ShardFile, damaged_shard, read_row_group
from fieldwise.shards.layout import Packed, RowLayout, StoredLayout
from fieldwise.shards.sample_files import PACKED_ROW, raw_sample_path, read_raw_sample
from fieldwise.stats.statistics import Statistics
from fieldwise.store import leases, storage
from fieldwise.store.manifests import Manifest, file_sizes, is_finished, read_manifest, write_manifest
from fieldwise.store.records import omitted_if_none
from fieldwise.store.stages import whole_or_equivalent

STATISTICS = "_statistics"  # the folder within the table that holds a copy of the statistics


class ShardManifest(Manifest):
    """What a finished table of shards records about itself."""

    FORMAT_VERSION = 2

    rows: dict[str, int]  # by split
    id: str
    stats_id: str
    layout: StoredLayout
    keep_negatives: float
    slices: dict[str, list[str]]
    files: list[ShardFile]
    # The result of `fieldwise stats` that the shards were made from, relative to `output`.
    statistics: str | None = omitted_if_none()


class _AnyManifest(Manifest):
    """The manifest of any kind of result. Only that of shards has a layout."""

    FORMAT_VERSION = ShardManifest.FORMAT_VERSION

    layout: StoredLayout | None = None


def _holds_shards(location: str) -> bool:
    return is_finished(location) and read_manifest(location, _AnyManifest).layout is not None


@dataclass(frozen=True)
class Shards:
    """A finished table of shards."""

    table: str
    id: str
    stats_id: str
    layout: RowLayout
    keep_negatives: float  # the share of the negative train rows that was kept
    slices: Mapping[str, Sequence[str]]  # each slice column's values, by id
    files: Sequence[ShardFile]

    @classmethod
    def open(cls, table: str | os.PathLike[str]) -> Self:
        """Read the manifest of a table, or of the table that has replaced it if it is damaged."""
        location = storage.absolute(table)
        leases.use(location)
        location = whole_or_equivalent(location)
        if not _holds_shards(location):
            raise InputError(f"{location} holds no finished shards. Use the `table` that `fieldwise shards` printed.")
        return cls.from_manifest(location, read_manifest(location, ShardManifest))

    @classmethod
    def open_checked(cls, table: str) -> Self:
        """Open a table, and check all that can be checked without reading its rows."""
        shards = cls.open(table)
        shards.check_files()
        _ = shards.statistics  # loading them checks them
        for split in SPLITS:
            if storage.exists(raw_sample_path(table, split)):
                read_raw_sample(table, split)
        return shards

    @classmethod
    def from_manifest(cls, table: str, manifest: ShardManifest) -> Self:
        return cls(
            table=table,
            id=manifest.id,
            stats_id=manifest.stats_id,
            layout=manifest.layout.to_layout(),
            keep_negatives=manifest.keep_negatives,
            slices=manifest.slices,
            files=manifest.files,
        )

    @cached_property
    def statistics(self) -> Statistics:
        statistics = Statistics.load(f"{self.table}/{STATISTICS}")
        if statistics.id != self.stats_id:
            raise InputError(f"{self.table} was packed with statistics {self.stats_id}, but holds {statistics.id}.")
        return statistics

    @cached_property
    def rows(self) -> dict[str, int]:
        """The number of rows in each split."""
        return rows_by_split(self.files)

    def weight(self, split: str) -> float:
        return sum(file.weight for file in self._files_of(split))

    def positive_weight(self, split: str, task_index: int = 0) -> float:
        """Return sum(weight * label). The manifest has it for the main task, and for any other the rows are read."""
        if task_index == 0:
            return sum(file.positive_weight for file in self._files_of(split))
        total = 0.0
        for group in self.row_groups(split):
            floats = read_row_group(group).view(np.float32)
            labels = floats[:, self.layout.labels][:, task_index].astype(np.float64)
            total += float(labels @ floats[:, self.layout.weight])
        return total

    def row_groups(self, split: str) -> list[RowGroup]:
        """List a split's row groups in order, each with the full location of its file."""
        groups = []
        for file in self._files_of(split):
            groups += [replace(group, file=f"{self.table}/{group.file}") for group in file.row_groups]
        return groups

    def check_files(self) -> None:
        """Name a file that is gone or cut short, before any time is spent on training."""
        sizes = file_sizes(self.table)
        for file in self.files:
            location = f"{self.table}/{file.path}"
            if file.path not in sizes:
                raise damaged_shard(location, "it is gone")
            if sizes[file.path] != file.bytes:
                raise damaged_shard(location, f"it has {sizes[file.path]:,} bytes, not {file.bytes:,}")

    def _files_of(self, split: str) -> list[ShardFile]:
        return [file for file in self.files if file.split == split]


@dataclass(frozen=True)
class WrittenShards:
    """The files of a table that has no manifest yet, and how their rows were packed."""

    layout: RowLayout
    files: Sequence[ShardFile]
    keep_negatives: float
    slices: Mapping[str, Sequence[str]]


def finish_shards(
    table: str, shards_id: str, statistics: Statistics, written: WrittenShards, statistics_folder: str | None = None
) -> Shards:
    """Write the manifest, which makes the table visible to readers.

    The table also gets a copy of the statistics, so that its folder is all that a GPU host needs.
    """
    statistics.save(f"{table}/{STATISTICS}")
    manifest = ShardManifest(
        rows=rows_by_split(written.files),
        id=shards_id,
        stats_id=statistics.id,
        layout=StoredLayout.of(written.layout),
        keep_negatives=written.keep_negatives,
        slices={column: list(values) for column, values in written.slices.items()},
        files=list(written.files),
        statistics=statistics_folder,
    )
    write_manifest(table, manifest)
    return Shards.from_manifest(table, manifest)


def rows_by_split(files: Sequence[ShardFile]) -> dict[str, int]:
    rows = dict.fromkeys(SPLITS, 0)
    for file in files:
        rows[file.split] += file.rows
    return rows


def first_rows(shards: Shards, split: str, count: int) -> Packed:
    """Read up to `count` rows from the start of a split. Shards are shuffled, so these are a random sample."""
    parts = [shards.layout.no_rows()]
    rows_read = 0
    for group in shards.row_groups(split):
        if rows_read >= count:
            break
        parts.append(read_row_group(group))
        rows_read += group.rows
    return np.concatenate(parts)[:count]


def read_sample(shards: Shards, split: str) -> tuple[pa.Table, Packed]:
    """Return the raw values of a random sample of a split, and the same rows as the shards hold them."""
    raw = read_raw_sample(shards.table, split)
    if PACKED_ROW not in raw.column_names:
        return raw, first_rows(shards, split, len(raw))
    words = np.frombuffer(b"".join(raw[PACKED_ROW].to_pylist()), np.int32)
    return raw.drop_columns(PACKED_ROW), words.reshape(len(raw), shards.layout.words)
