"""The shard format: a Delta table of packed rows, and the manifest that lets training read it without Delta."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from fieldwise.errors import DamagedError, InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.store import leases, storage
from fieldwise.store.stages import file_sizes, is_finished, mark_damaged, or_rebuilt, read_manifest

FORMAT_VERSION = 2
SPLITS = ("train", "valid", "test")
COLUMN = "row"
STATISTICS = "_statistics"
SAMPLE_ROW = "_fieldwise_packed_row"  # in a sample that is not its split's first rows: each row as it was packed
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

    def labels_and_weights(self, packed: Packed) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        floats = packed.view(np.float32)
        return floats[:, self.LABEL], floats[:, self.WEIGHT]

    def inputs_and_ids(self, packed: Packed) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        return packed.view(np.float32)[:, self.inputs], packed[:, self.ids]

    def groups(self, packed: Packed) -> NDArray[np.uint64]:
        """Each row's group hash; 0 for a row without a group."""
        return np.ascontiguousarray(packed[:, self.group]).view(np.uint64)[:, 0]


@dataclass(frozen=True)
class RowGroup:
    """Its rows lie end to end in one Parquet page, so reading them is one ranged read with nothing to decode."""

    file: str  # in a manifest, relative to the table
    index: int
    rows: int
    offset: int
    bytes: int
    checksum: str  # XXH3-64; Parquet's own CRC costs more to verify than the read


@dataclass(frozen=True)
class ShardFile:
    path: str  # relative to the table
    split: str
    bytes: int
    weight: float  # the sum of the rows' weights
    positive_weight: float
    row_groups: Sequence[RowGroup]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "row_groups": [RowGroup(**group) for group in stored["row_groups"]]})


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
        leases.use(location)
        location = or_rebuilt(location)
        manifest = read_manifest(location, FORMAT_VERSION) if is_finished(location) else {}
        if "layout" not in manifest:
            raise InputError(f"{location} holds no finished shards. Use the `table` that `fieldwise shards` printed.")
        files = [ShardFile.from_json(file) for file in manifest["files"]]
        settings = {key: manifest[key] for key in ("id", "stats_id", "keep_negatives", "slices")}
        return cls(location, layout=RowLayout(**manifest["layout"]), files=files, **settings)

    def manifest(self) -> dict[str, Any]:
        described = {key: value for key, value in asdict(self).items() if key != "table"}
        return {"format_version": FORMAT_VERSION, "rows": self.rows, **described}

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
        groups = (group for file in self.files if file.split == split for group in file.row_groups)
        return [replace(group, file=f"{self.table}/{group.file}") for group in groups]

    def check_files(self) -> None:
        """Name a file that is gone or cut short before any time is spent on training."""
        sizes = file_sizes(self.table)
        for file in self.files:
            if sizes.get(file.path) != file.bytes:
                found = f"has {sizes[file.path]:,} bytes, not {file.bytes:,}" if file.path in sizes else "is gone"
                raise damaged_shard(f"{self.table}/{file.path}", f"it {found}")


def raw_sample_path(table: str, split: str) -> str:
    """The file that holds the raw values of a sample of a split, for the audit."""
    return f"{table}/_sample/{split}.parquet"


def damaged_shard(file: str, reason: str) -> DamagedError:
    """The error to raise. It also marks the file's table, so that no job reuses it."""
    mark_damaged(file.rsplit("/", 2)[0])
    return DamagedError(
        f"The shard {file} is damaged: {reason}. Copy the shards again, or run `fieldwise shards` to write them anew."
    )


def write_shard_file(table: str, split: str, number: int, packed: Packed, group_rows: int | None = None) -> ShardFile:
    path, row_bytes = f"split={split}/part-{number:06}.parquet", packed[0].nbytes
    group_rows = group_rows or max(1, ROW_GROUP_BYTES // row_bytes)
    schema = pa.schema([pa.field(COLUMN, pa.binary(row_bytes), nullable=False)])
    rows = pa.Array.from_buffers(schema.types[0], len(packed), [None, pa.py_buffer(packed)])
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    one_page = {"data_page_size": (group_rows + 1) * row_bytes, "max_rows_per_page": group_rows}
    footers: list[pq.FileMetaData] = []
    with storage.writing(f"{table}/{path}") as file:
        pq.write_table(
            pa.table([rows], schema=schema), file, group_rows, metadata_collector=footers, **plain, **one_page
        )
        size = file.tell()

    groups = []
    for index, own in enumerate(np.split(packed, range(group_rows, len(packed), group_rows))):
        page = footers[0].row_group(index).column(0)
        offset = page.data_page_offset + page.total_compressed_size - own.nbytes
        groups.append(RowGroup(path, index, len(own), offset, own.nbytes, xxhash.xxh3_64_hexdigest(own.data)))
    labels, weights = packed.view(np.float32)[:, [RowLayout.LABEL, RowLayout.WEIGHT]].astype(np.float64).T
    return ShardFile(path, split, size, float(weights.sum()), float((weights * labels).sum()), groups)


def first_rows(shards: Shards, split: str, count: int) -> Packed:
    """A random sample, since shards are shuffled."""
    parts = [np.empty((0, shards.layout.words), np.int32)]
    for group in shards.row_groups(split):
        if sum(map(len, parts)) < count:
            parts.append(read_row_group(group))
    return np.concatenate(parts)[:count]


def read_sample(shards: Shards, split: str) -> tuple[pa.Table, Packed]:
    """The raw values of a random sample of a split, and those rows as the shards hold them."""
    raw = read_raw_sample(shards.table, split)
    if SAMPLE_ROW in raw.column_names:
        packed = np.frombuffer(b"".join(raw[SAMPLE_ROW].to_pylist()), np.int32)
        return raw.drop_columns(SAMPLE_ROW), packed.reshape(len(raw), shards.layout.words)
    return raw, first_rows(shards, split, len(raw))


def read_raw_sample(table: str, split: str) -> pa.Table:
    location = raw_sample_path(table, split)
    content = storage.read_bytes(location)
    try:
        return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError):
        raise damaged_shard(location, "it is no readable Parquet file") from None


def read_row_group(group: RowGroup) -> Packed:
    (rows,) = stream_row_group(group, group.bytes)
    return rows


def stream_row_group(group: RowGroup, chunk_bytes: int) -> Iterator[Packed]:
    """The rows of one row group in chunks. They are verified after the last, so use none before the end."""
    row_bytes = group.bytes // group.rows
    step = max(chunk_bytes // row_bytes, 1)
    hasher = xxhash.xxh3_64()
    with storage.accessing(group.file), _open_shard_file(group.file) as file:
        file.seek(group.offset)
        for start in range(0, group.rows, step):
            rows = min(step, group.rows - start)
            content = file.read_buffer(rows * row_bytes)
            if len(content) < rows * row_bytes:
                raise damaged_shard(group.file, "it is cut short")
            hasher.update(memoryview(content))
            yield np.frombuffer(content, np.int32).reshape(rows, -1)
    if hasher.hexdigest() != group.checksum:
        raise damaged_shard(group.file, f"row group {group.index} does not match its checksum")


def _open_shard_file(location: str) -> pa.NativeFile:
    fs, path = storage.filesystem(location)
    try:
        # Arrow's own files read into its memory pool, which spares the page faults of a fresh buffer.
        return pa.PythonFile(fs.open(path, cache_type="none"), "r") if "://" in location else pa.OSFile(path)
    except FileNotFoundError:
        raise damaged_shard(location, "it is gone") from None
