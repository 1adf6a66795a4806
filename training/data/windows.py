"""Copy row groups into windows of batches, in several threads.

A window is one buffer that holds the rows of several consecutive batches. Each row that is read goes straight to its
position in a window, so shuffling costs no extra copy, and a batch is a view of its window.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.errors import FieldwiseError
from fieldwise.shards.files import RowGroup
from fieldwise.shards.layout import Packed
from training.data.readers.base import THREADS, Reader

WINDOWS_AHEAD = THREADS  # with fewer, threads stand idle while the oldest window is finished

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class GroupSlice:
    """The rows of one row group that fall to this rank."""

    group: RowGroup
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Window:
    """A buffer for the rows of several batches, which lie in it one after another."""

    buffer: Packed
    batch_sizes: NDArray[np.int64]
    positions: Indices  # the n-th row that is read goes to `buffer[positions[n]]`
    copies: list[Future[None]] = field(default_factory=list)  # the tasks that fill it

    def batches(self) -> list[Packed]:
        """Wait until the window is full, and return its batches."""
        for copy in self.copies:
            copy.result()
        return np.split(self.buffer, self.batch_sizes.cumsum()[:-1])


class _Destination(NamedTuple):
    """Where a run of consecutive rows of a row group goes."""

    buffer: Packed
    positions: Indices
    first_row: int  # within the row group


def shuffled_positions(batch_sizes: NDArray[np.int64], generator: np.random.Generator) -> Indices:
    """Deal a window's rows to its batches like cards, in a new order each round.

    Each batch then fills from its start, which suits the processor's cache. The sizes differ by one at most.
    """
    batch_starts = batch_sizes.cumsum() - batch_sizes
    full_rounds = batch_sizes.min()
    positions_by_round = batch_starts + np.arange(full_rounds)[:, None]
    dealt = generator.permuted(positions_by_round, axis=1)
    last_round = (batch_starts + full_rounds)[batch_sizes > full_rounds]
    return np.concatenate([dealt.ravel(), last_round])


def fill_windows(
    windows: Iterator[Window], slices: Sequence[GroupSlice], reader: Reader
) -> Generator[Packed, None, None]:
    """Yield the batches of each window in turn, while threads read the rows of the next windows."""
    filling = deque[Window]()
    free_positions = np.empty(0, np.int64)  # in the newest window
    groups = [group_slice.group for group_slice in slices]
    with closing(reader(groups)) as stream, ThreadPoolExecutor(THREADS) as pool:
        for group_slice in slices:
            destinations = []
            touched_windows = []
            row = group_slice.start
            while row < group_slice.stop:
                if len(free_positions) == 0:
                    filling.append(next(windows))
                    free_positions = filling[-1].positions
                taken = free_positions[: group_slice.stop - row]
                destinations.append(_Destination(filling[-1].buffer, taken, row))
                touched_windows.append(filling[-1])
                free_positions = free_positions[len(taken) :]
                row += len(taken)

            chunks = next(stream, ())  # `_copy_group` reports a reader that ends early
            copy = pool.submit(_copy_group, group_slice.group, chunks, destinations)
            for window in touched_windows:
                window.copies.append(copy)

            while len(filling) > WINDOWS_AHEAD:
                yield from filling.popleft().batches()
        # Windows that were never started have only empty batches.
        for window in chain(filling, windows):
            yield from window.batches()


def _copy_group(group: RowGroup, chunks: Iterable[Packed], destinations: Sequence[_Destination]) -> None:
    """Read a row group chunk by chunk, and copy the wanted rows to their windows."""
    buffers = [_one_item_per_row(destination.buffer) for destination in destinations]
    chunk_start = 0
    for chunk in map(_one_item_per_row, chunks):
        chunk_stop = chunk_start + len(chunk)
        for buffer, (_, positions, first_row) in zip(buffers, destinations, strict=True):
            start = max(first_row, chunk_start)
            stop = min(first_row + len(positions), chunk_stop)
            if start < stop:
                rows = chunk[start - chunk_start : stop - chunk_start]
                buffer[positions[start - first_row : stop - first_row]] = rows
        chunk_start = chunk_stop

    rows_read = chunk_start
    if rows_read != group.rows:
        raise FieldwiseError(
            f"The reader gave {rows_read} rows for row group {group.index} of {group.file}, "
            f"but the manifest lists {group.rows}."
        )


def _one_item_per_row(rows: Packed) -> NDArray[Any]:
    """View each row as one opaque item, which numpy copies faster than its separate words."""
    row_type = np.dtype((np.void, rows.itemsize * rows.shape[1]))
    return rows.view(row_type)[:, 0]
