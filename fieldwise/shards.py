"""The shard format: a Delta table of packed rows, and the manifest that lets training read it without Delta."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fieldwise import storage
from fieldwise.errors import InputError
from fieldwise.stages import MANIFEST, read_manifest
from fieldwise.statistics import Statistics

FORMAT_VERSION = 1
SPLITS = ("train", "valid", "test")
COLUMN = "row"
STATISTICS = "_statistics"
ROW_GROUP_BYTES = 8 << 20

Packed = NDArray[np.int32]  # (rows, words); float32 values are held by their bits


@dataclass(frozen=True)
class RowLayout:
    """A row's little-endian 32-bit words: label, weight and inputs (float32), then ids, slices and group (int32)."""

    numeric: int
    categorical: int
    slices: int = 0
    grouped: bool = False

    LABEL = 0
    WEIGHT = 1

    @property
    def inputs(self) -> slice:
        return slice(2, 2 + self.numeric)

    @property
    def ids(self) -> slice:
        return slice(self.inputs.stop, self.inputs.stop + self.categorical)

    @property
    def slice_ids(self) -> slice:
        return slice(self.ids.stop, self.ids.stop + self.slices)

    @property
    def group(self) -> slice:
        """A 64-bit hash, in two words."""
        return slice(self.slice_ids.stop, self.slice_ids.stop + 2 * self.grouped)

    @property
    def words(self) -> int:
        return int(self.group.stop)

    def groups(self, packed: Packed) -> NDArray[np.uint64]:
        """Each row's group hash; 0 for a row without a group."""
        return np.ascontiguousarray(packed[:, self.group]).view(np.uint64)[:, 0]


@dataclass(frozen=True)
class ShardFile:
    path: str  # relative to the table
    split: str
    bytes: int
    weight: float  # the sum of the rows' weights
    positive_weight: float
    row_groups: Sequence[int]  # the rows of each


@dataclass(frozen=True)
class RowGroup:
    file: str
    index: int
    rows: int


@dataclass(frozen=True)
class Shards:
    table: str
    id: str
    stats_id: str
    layout: RowLayout
    keep_negatives: float
    slices: Mapping[str, Sequence[str]]  # each slice column's values, by id
    files: Sequence[ShardFile]

    @classmethod
    def open(cls, table: str | os.PathLike[str]) -> Self:
        location = storage.absolute(table)
        manifest = read_manifest(location) if storage.exists(f"{location}/{MANIFEST}") else {}
        if "layout" not in manifest:
            raise InputError(f"{location} holds no finished shards. Use the `table` that `fieldwise shards` printed.")
        files = [ShardFile(**file) for file in manifest["files"]]
        settings = {key: manifest[key] for key in ("id", "stats_id", "keep_negatives", "slices")}
        return cls(location, layout=RowLayout(**manifest["layout"]), files=files, **settings)

    def manifest(self) -> dict[str, Any]:
        return {"rows": self.rows} | {key: value for key, value in asdict(self).items() if key != "table"}

    @cached_property
    def statistics(self) -> Statistics:
        statistics = Statistics.load(f"{self.table}/{STATISTICS}")
        if statistics.id != self.stats_id:
            raise InputError(f"{self.table} was packed with statistics {self.stats_id}, but holds {statistics.id}.")
        return statistics

    @cached_property
    def rows(self) -> dict[str, int]:
        return {split: sum(group.rows for group in self.row_groups(split)) for split in SPLITS}

    def weight(self, split: str) -> float:
        return sum(file.weight for file in self.files if file.split == split)

    def positive_weight(self, split: str) -> float:
        return sum(file.positive_weight for file in self.files if file.split == split)

    def row_groups(self, split: str) -> list[RowGroup]:
        return [
            RowGroup(f"{self.table}/{file.path}", index, rows)
            for file in self.files
            if file.split == split
            for index, rows in enumerate(file.row_groups)
        ]

    def check_files(self) -> None:
        """Name a file that is gone or cut short before any time is spent on training."""
        fs, root = storage.filesystem(self.table)
        sizes = {path.removeprefix(f"{root}/"): info["size"] for path, info in fs.find(root, detail=True).items()}
        for file in self.files:
            if sizes.get(file.path) != file.bytes:
                found = f"has {sizes[file.path]:,} bytes, not {file.bytes:,}" if file.path in sizes else "is gone"
                raise damaged_shard(f"{self.table}/{file.path}", f"it {found}")


def raw_sample_path(table: str, split: str) -> str:
    """The file that holds the raw values of a split's first rows, for the audit."""
    return f"{table}/_sample/{split}.parquet"


def damaged_shard(file: str, reason: str) -> InputError:
    return InputError(f"The shard {file} is damaged: {reason}. Copy the shards again, or delete and rebuild them.")


def as_binary(packed: Packed, starts: NDArray[np.integer] | None = None) -> pa.Array:
    """One binary value for each run of rows between `starts` (by default, for each row), without a copy."""
    starts = np.arange(len(packed) + 1) if starts is None else starts
    offsets = starts.astype(np.int64) * packed.shape[1] * packed.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(packed))]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


def from_binary(values: pa.Array, words: int) -> Packed:
    """The reverse of `as_binary`, also without a copy."""
    if not len(values):
        return np.empty((0, words), np.int32)
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(values.type) else np.int32)
    start, stop = int(ends[values.offset]), int(ends[values.offset + len(values)])
    return np.frombuffer(data.slice(start, stop - start), np.int32).reshape(-1, words)


def write_shard_file(table: str, split: str, number: int, packed: Packed, group_rows: int | None = None) -> ShardFile:
    path = f"split={split}/part-{number:06}.parquet"
    group_rows = group_rows or max(1, ROW_GROUP_BYTES // packed[0].nbytes)
    with storage.writing(f"{table}/{path}") as file:
        pq.write_table(
            pa.table({COLUMN: as_binary(packed)}),
            file,
            row_group_size=group_rows,
            # Decoding is what limits a reader, and without checksums damage would read as data.
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        )
        size = file.tell()
    row_groups = [min(group_rows, len(packed) - start) for start in range(0, len(packed), group_rows)]
    labels, weights = packed.view(np.float32)[:, [RowLayout.LABEL, RowLayout.WEIGHT]].astype(np.float64).T
    return ShardFile(path, split, size, float(weights.sum()), float((weights * labels).sum()), row_groups)


def read_row_group(group: RowGroup) -> pa.Array:
    """The rows of one row group, as binary values, with their checksums verified."""
    fs, path = storage.filesystem(group.file)
    try:
        with pq.ParquetFile(path, filesystem=fs, page_checksum_verification=True) as file:
            column = file.read_row_group(group.index, [COLUMN], use_threads=False)[COLUMN]
    except (pa.ArrowException, OSError, IndexError) as error:
        if isinstance(error, ConnectionError | TimeoutError):
            raise
        raise damaged_shard(group.file, str(error).partition("\n")[0].rstrip(".")) from None
    if len(column) != group.rows:
        raise damaged_shard(group.file, f"row group {group.index} has {len(column)} rows, not {group.rows}")
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
