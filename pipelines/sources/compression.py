"""Open a text file that may be compressed."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from fieldwise.store import storage

_CODEC_BY_EXTENSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


@contextmanager
def open_decompressed(location: str) -> Iterator[pa.NativeFile]:
    """Open a file as a stream of bytes, which are decompressed if the file's extension names a codec."""
    extension = location.rpartition(".")[2].lower()
    with storage.open_stream(location) as file, pa.input_stream(file, _CODEC_BY_EXTENSION.get(extension)) as stream:
        yield stream
