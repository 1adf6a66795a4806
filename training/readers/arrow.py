"""Row groups through pyarrow, on a few threads."""

import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

from fieldwise.shards import Packed, RowGroup, read_row_group

# One core is left to the thread that mixes the rows. An object store needs several requests under way regardless.
LOCAL_THREADS = max(1, min((os.cpu_count() or 1) - 1, 4))
AHEAD = 4


def read_with_arrow(groups: Sequence[RowGroup]) -> Generator[Packed, None, None]:
    is_remote = any("://" in group.file for group in groups[:1])
    with ThreadPoolExecutor(AHEAD if is_remote else LOCAL_THREADS) as pool:
        pending = deque(pool.submit(read_row_group, group) for group in groups[:AHEAD])
        for following in range(AHEAD, AHEAD + len(groups)):
            rows = pending.popleft().result()
            if following < len(groups):
                pending.append(pool.submit(read_row_group, groups[following]))
            yield rows
