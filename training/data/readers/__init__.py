"""How shard files are read. The training loop sees only `Reader`."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence

from fieldwise.shards.table import Packed, RowGroup

THREADS = max(2, min(os.cpu_count() or 1, 8))  # that take a reader's chunks

# Row groups to each one's rows in chunks, in the order given. It reads only a few groups ahead.
Reader = Callable[[Sequence[RowGroup]], Generator[Iterable[Packed], None, None]]


def load_reader(name: str) -> Reader:
    if name == "petastorm":
        from training.data.readers.petastorm import read_with_petastorm

        return read_with_petastorm
    from training.data.readers.arrow import read_with_arrow

    return read_with_arrow
