"""Read row groups with Petastorm."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from fieldwise.shards.files import COLUMN, RowGroup, read_row_group
from fieldwise.store import storage
from training.data.readers.base import GroupStream
from training.data.readers.petastorm import ParquetPiece, petastorm

# Half of the cores are left to shuffle the rows. An object store needs several requests under way regardless.
LOCAL_THREADS = max(1, min((os.cpu_count() or 1) // 2, 4))
REMOTE_THREADS = 4


@dataclass(frozen=True)
class _ShardPiece(ParquetPiece):
    """One row group of a shard file."""

    group: RowGroup

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        """Return all rows as a single value. Petastorm makes a Python object of each value, which is slow."""
        words = read_row_group(self.group).reshape(-1)
        # Petastorm reorders and converts a list view without copying it.
        return pa.table({COLUMN: pa.ListViewArray.from_arrays([0], [len(words)], pa.array(words))})


def read_with_petastorm(groups: Sequence[RowGroup]) -> GroupStream:
    """Read ahead in Petastorm's threads, and give each row group as one chunk."""
    if not groups:
        return
    filesystem, _ = storage.filesystem(groups[0].file)
    pieces = []
    for group in groups:
        _, path = storage.filesystem(group.file)
        pieces.append(_ShardPiece(filesystem, path, group.index, group))
    is_remote = "://" in groups[0].file
    reader = petastorm.make_batch_reader(
        [f"file://{pieces[0].path}"],  # a URL is required, but only the pieces are read
        filesystem=filesystem,
        filters=pieces,
        workers_count=REMOTE_THREADS if is_remote else LOCAL_THREADS,
        shuffle_row_groups=False,
        convert_early_to_numpy=True,
    )
    try:
        for group, batch in zip(groups, reader, strict=False):
            yield [batch.row[0].reshape(group.rows, -1)]
    finally:
        reader.stop()
        reader.join()
