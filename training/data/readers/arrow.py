"""Row groups through pyarrow."""

from collections.abc import Generator, Iterable, Sequence

from fieldwise.shards.table import ROW_GROUP_BYTES, Packed, RowGroup, stream_row_group
from training.data.readers import THREADS

# A small chunk stays in the processor's cache from the read through the checksum to its place in a batch. But each
# chunk takes Python's lock several times, and many threads would queue up for it.
LOCAL_CHUNK_BYTES = 1 << 20 if THREADS <= 4 else ROW_GROUP_BYTES


def read_with_arrow(groups: Sequence[RowGroup]) -> Generator[Iterable[Packed], None, None]:
    """Nothing is read until a thread of the caller asks for a group's chunks. An object store gets one request."""
    return (stream_row_group(group, group.bytes if "://" in group.file else LOCAL_CHUNK_BYTES) for group in groups)
