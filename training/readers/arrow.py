"""Row groups through pyarrow, on a few threads."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

from fieldwise.shards import Packed, RowGroup, from_binary, read_row_group

THREADS = 2
AHEAD = 4


def read_with_arrow(groups: Sequence[RowGroup], words: int) -> Generator[Packed, None, None]:
    with ThreadPoolExecutor(THREADS) as pool:
        pending = deque(pool.submit(read_row_group, group) for group in groups[:AHEAD])
        for following in range(AHEAD, AHEAD + len(groups)):
            rows = pending.popleft().result()
            if following < len(groups):
                pending.append(pool.submit(read_row_group, groups[following]))
            yield from_binary(rows, words)
