"""Write and read one shard file.

A shard file is valid Parquet with a single column, which holds each packed row as a fixed-size binary value. Nothing
is compressed or encoded, so a reader that knows the offsets needs no Parquet library.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from fieldwise.errors import DamagedError
from fieldwise.shards.layout import Packed, RowLayout
from fieldwise.store import storage
from fieldwise.store.manifests import mark_damaged

COLUMN = "row"
ROW_GROUP_BYTES = 8 << 20


@dataclass(frozen=True)
class RowGroup:
    """Rows that lie end to end in one Parquet page, so that one ranged read fetches them."""

    file: str  # a manifest holds it relative to the table
    index: int
    rows: int
    offset: int
    bytes: int
    checksum: str  # XXH3-64, because Parquet's own CRC takes longer to verify than the read does


@dataclass(frozen=True)
class ShardFile:
    """What the manifest records about one file."""

    path: str  # relative to the table
    split: str
    bytes: int
    weight: float  # sum(weight)
    positive_weight: float  # sum(weight * label), for the main task
    row_groups: Sequence[RowGroup]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.row_groups)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        row_groups = [RowGroup(**group) for group in values.pop("row_groups")]
        return cls(**values, row_groups=row_groups)


def write_shard_file(
    table: str,
    split: str,
    number: int,
    packed: Packed,
    group_rows: int | None = None,
    *,
    layout: RowLayout,
) -> ShardFile:
    """Write rows as the file `number` of a split, in row groups of `group_rows` or of about `ROW_GROUP_BYTES`."""
    path = f"split={split}/part-{number:06}.parquet"
    if not group_rows:
        group_rows = max(1, ROW_GROUP_BYTES // packed[0].nbytes)
    footer, file_bytes = _write_parquet(f"{table}/{path}", packed, group_rows)

    row_groups = []
    for index, start in enumerate(range(0, len(packed), group_rows)):
        rows = packed[start : start + group_rows]
        page = footer.row_group(index).column(0)
        # The page's header has no fixed size, but the rows are the last bytes of the page.
        offset = page.data_page_offset + page.total_compressed_size - rows.nbytes
        row_groups.append(RowGroup(path, index, len(rows), offset, rows.nbytes, xxhash.xxh3_64_hexdigest(rows.data)))

    labels, weights = (column.astype(np.float64) for column in layout.labels_and_weights(packed))
    return ShardFile(path, split, file_bytes, float(weights.sum()), float((weights * labels).sum()), row_groups)


def _write_parquet(location: str, packed: Packed, group_rows: int) -> tuple[pq.FileMetaData, int]:
    """Write each row group as a single plain page. Return the file's footer and its size."""
    row_bytes = packed[0].nbytes
    field = pa.field(COLUMN, pa.binary(row_bytes), nullable=False)
    rows = pa.Array.from_buffers(field.type, len(packed), [None, pa.py_buffer(packed)])
    footers: list[pq.FileMetaData] = []
    with storage.writing(location) as file:
        pq.write_table(
            pa.table([rows], schema=pa.schema([field])),
            file,
            row_group_size=group_rows,
            max_rows_per_page=group_rows,
            data_page_size=(group_rows + 1) * row_bytes,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            store_schema=False,
            metadata_collector=footers,
        )
        file_bytes = file.tell()
    return footers[0], file_bytes


def read_row_group(group: RowGroup) -> Packed:
    """Read and verify all rows of a row group."""
    (rows,) = stream_row_group(group, group.bytes)
    return rows


def stream_row_group(group: RowGroup, chunk_bytes: int) -> Iterator[Packed]:
    """Yield the rows of a row group in chunks. They are verified after the last chunk, so use none before then."""
    row_bytes = group.bytes // group.rows
    chunk_rows = max(chunk_bytes // row_bytes, 1)
    hasher = xxhash.xxh3_64()
    with storage.accessing(group.file), _open_shard_file(group.file) as file:
        file.seek(group.offset)
        for start in range(0, group.rows, chunk_rows):
            rows = min(chunk_rows, group.rows - start)
            content = file.read_buffer(rows * row_bytes)
            if len(content) < rows * row_bytes:
                raise damaged_shard(group.file, "it is cut short")
            hasher.update(memoryview(content))
            yield np.frombuffer(content, np.int32).reshape(rows, -1)
    if hasher.hexdigest() != group.checksum:
        raise damaged_shard(group.file, f"row group {group.index} does not match its checksum")


def _open_shard_file(location: str) -> pa.NativeFile:
    filesystem, path = storage.filesystem(location)
    try:
        if "://" in location:
            return pa.PythonFile(filesystem.open(path, cache_type="none"), "r")
        # Arrow's own files read into its memory pool, which spares the page faults of a fresh buffer.
        return pa.OSFile(path)
    except FileNotFoundError:
        raise damaged_shard(location, "it is gone") from None


def damaged_shard(file: str, reason: str) -> DamagedError:
    """Mark the file's table as damaged, so that no job reuses it, and return the error to raise."""
    table, _folder, _name = file.rsplit("/", 2)
    mark_damaged(table)
    return DamagedError(
        f"The shard {file} is damaged: {reason}. Copy the shards again, or run `fieldwise shards` to write them anew."
    )
