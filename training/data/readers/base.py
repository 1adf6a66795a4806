"""What every reader of shard files provides."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence

from fieldwise.shards.files import RowGroup
from fieldwise.shards.layout import Packed

THREADS = max(2, min(os.cpu_count() or 1, 8))  # that consume a reader's chunks

# For each row group, in the order given, an iterable of its rows in chunks.
GroupStream = Generator[Iterable[Packed], None, None]
# A reader stays only a few row groups ahead of its consumer.
Reader = Callable[[Sequence[RowGroup]], GroupStream]
