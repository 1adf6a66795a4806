"""Read row groups with pyarrow."""

from collections.abc import Sequence

from fieldwise.shards.files import ROW_GROUP_BYTES, RowGroup, stream_row_group
from training.data.readers.base import THREADS, GroupStream

# A small chunk stays in the processor's cache while it is read, checksummed and copied into a batch. But each chunk
# takes the interpreter's lock several times, and many threads would queue up for it.
LOCAL_CHUNK_BYTES = 1 << 20 if THREADS <= 4 else ROW_GROUP_BYTES


def read_with_arrow(groups: Sequence[RowGroup]) -> GroupStream:
    """Read lazily: a row group is not touched until one of the caller's threads asks for its chunks."""
    for group in groups:
        is_remote = "://" in group.file
        chunk_bytes = group.bytes if is_remote else LOCAL_CHUNK_BYTES  # an object store gets a single request
        yield stream_row_group(group, chunk_bytes)
