"""One rank's batches for one pass over a split. Every row comes exactly once, and every rank takes the same steps."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fieldwise.errors import FieldwiseError
from fieldwise.shards import Packed, RowGroup, RowLayout, Shards
from training.readers import Reader
from training.transfer import allocate

# Shards are shuffled as a whole already. Mixing a window of row groups makes the batches differ between epochs.
WINDOW_BYTES = 24 << 20


@dataclass(frozen=True)
class Piece:
    group: RowGroup
    rows: slice

    def take(self, read: Packed | None) -> Packed:
        if read is None or len(read) != self.group.rows:
            raise FieldwiseError(
                f"The reader gave {0 if read is None else len(read)} rows for row group {self.group.index} of "
                f"{self.group.file}, but the manifest lists {self.group.rows}."
            )
        return read[self.rows]


@dataclass(frozen=True)
class Pass:
    layout: RowLayout
    pieces: Sequence[Piece]
    step_rows: NDArray[np.int64]  # this rank's rows at each step; with more ranks than rows, some have none
    global_step_rows: NDArray[np.int64]
    seed: Sequence[int] | None

    @classmethod
    def plan(
        cls, shards: Shards, split: str, batch_size: int, rank: int, ranks: int, seed: Sequence[int] | None
    ) -> Self:
        """Without a seed, rows keep the order of the shards."""
        groups, total = shards.row_groups(split), shards.rows[split]
        if seed is not None:
            groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
        # Equal steps, so that the last one is no small, noisy remainder.
        steps = -(-total // batch_size)
        done = np.arange(steps + 1) * (total // max(steps, 1)) + np.arange(steps + 1).clip(max=total % max(steps, 1))
        own_done = (done + ranks - 1 - rank) // ranks
        first = sum((total + ranks - 1 - lower) // ranks for lower in range(rank))
        last = first + int(own_done[-1])

        pieces, start = [], 0
        for group in groups:
            if max(first, start) < min(last, start + group.rows):
                pieces.append(Piece(group, slice(max(first - start, 0), min(last - start, group.rows))))
            start += group.rows
        return cls(shards.layout, pieces, np.diff(own_done), np.diff(done), seed and [*seed, rank + 1])

    def batches(self, reader: Reader, device: torch.device | None = None) -> Iterator[Packed]:
        """Views of a window, while a thread fills the next."""
        steps = max(1, WINDOW_BYTES // (4 * self.layout.words * max(self.step_rows.max(initial=0), 1)))
        by_window = [self.step_rows[start : start + steps] for start in range(0, len(self.step_rows), steps)]
        windows = self._windows(reader, by_window, device)
        with closing(windows), ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, windows, None)
            for sizes in by_window:
                window, ahead = ahead.result(), pool.submit(next, windows, None)
                assert window is not None
                yield from np.split(window, sizes.cumsum()[:-1])

    def _windows(
        self, reader: Reader, by_window: list[NDArray[np.int64]], device: torch.device | None
    ) -> Generator[Packed, None, None]:
        words, generator = self.layout.words, np.random.default_rng(self.seed)
        whole_row = np.dtype((np.void, 4 * words))
        pieces, held = iter(self.pieces), np.empty(0, whole_row)
        with closing(reader([piece.group for piece in self.pieces])) as groups:
            for sizes in by_window:
                size = int(sizes.sum())
                window = allocate(size * whole_row.itemsize, device).view(whole_row)
                places = np.arange(size) if self.seed is None else _deal(sizes, generator)
                while len(places):
                    if not len(held):
                        held = next(pieces).take(next(groups, None)).view(whole_row)[:, 0]
                    count = min(len(places), len(held))
                    window[places[:count]] = held[:count]
                    places, held = places[count:], held[count:]
                yield window.view(np.int32).reshape(size, words)


def _deal(sizes: NDArray[np.int64], generator: np.random.Generator) -> NDArray[np.int64]:
    """A place in the window for each row: in a random batch, which it fills in order, as memory likes best."""
    batch_of_row = generator.permutation(np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes))
    places = np.empty(len(batch_of_row), np.int64)
    places[np.argsort(batch_of_row, kind="stable")] = np.arange(len(places))
    return places
