"""Row groups through pyarrow."""

from collections.abc import Generator, Iterable, Sequence

from fieldwise.shards import Packed, RowGroup, stream_row_group

# A chunk this small stays in the processor's cache from the read through the checksum to its place in a batch.
LOCAL_CHUNK_BYTES = 1 << 20


def read_with_arrow(groups: Sequence[RowGroup]) -> Generator[Iterable[Packed], None, None]:
    """Nothing is read until a thread of the caller asks for a group's chunks. An object store gets one request."""
    return (stream_row_group(group, group.bytes if "://" in group.file else LOCAL_CHUNK_BYTES) for group in groups)
