"""One rank's batches for one pass over a split. Every row comes exactly once, and every rank takes the same steps."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Packed, RowGroup, RowLayout, Shards
from training.data.readers import THREADS, Reader
from training.data.transfer import allocate

# Shards are shuffled as a whole already. Mixing a window of row groups makes the batches differ between epochs.
WINDOW_BYTES = 24 << 20
WINDOWS_AHEAD = THREADS  # with fewer, threads stand idle while the oldest window is finished

Places = NDArray[np.int64]


@dataclass(frozen=True)
class Piece:
    group: RowGroup
    rows: slice

    def spread(self, chunks: Iterable[Packed], targets: list[tuple[Packed, Places]]) -> None:
        """Copy the piece's rows, in order, to the given places of each target in turn."""
        spans, start, read = [], self.rows.start, 0
        for target, places in targets:
            spans.append((start, _whole_rows(target), places))
            start += len(places)
        for chunk in map(_whole_rows, chunks):
            for start, target, places in spans:
                if (low := max(start, read)) < (high := min(start + len(places), read + len(chunk))):
                    target[places[low - start : high - start]] = chunk[low - read : high - read]
            read += len(chunk)
        if read != self.group.rows:
            raise FieldwiseError(
                f"The reader gave {read} rows for row group {self.group.index} of {self.group.file}, "
                f"but the manifest lists {self.group.rows}."
            )


def _whole_rows(rows: Packed) -> NDArray[Any]:
    """One item a row, which numpy copies faster than its words."""
    return rows.view(np.dtype((np.void, 4 * rows.shape[1])))[:, 0]


@dataclass(frozen=True)
class _Window:
    rows: Packed
    sizes: Places  # of its batches
    places: Places
    tasks: list[Future[None]]

    def batches(self) -> list[Packed]:
        for task in self.tasks:
            task.result()
        return np.split(self.rows, self.sizes.cumsum()[:-1])


@dataclass(frozen=True)
class Pass:
    layout: RowLayout
    pieces: Sequence[Piece]
    step_rows: NDArray[np.int64]  # this rank's rows at each step; with more ranks than rows, some have none
    global_step_rows: NDArray[np.int64]
    seed: Sequence[int] | None

    @classmethod
    def plan(
        cls,
        shards: Shards,
        split: str,
        batch_size: int,
        rank: int,
        ranks: int,
        seed: Sequence[int] | None,
        stride: int = 1,
    ) -> Self:
        """Without a seed, rows keep the order of the shards. One row group in `stride` is read."""
        groups = shards.row_groups(split)[::stride]
        total = sum(group.rows for group in groups)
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

    def batches(self, reader: Reader, device: torch.device | None = None, first_step: int = 0) -> Iterator[Packed]:
        """From `first_step` on. The rows of earlier windows are not read."""
        passed = first_step - first_step % self._window_steps
        windows, pieces = self._windows(device, passed), _after(self.pieces, int(self.step_rows[:passed].sum()))
        with closing(self._filled(windows, pieces, reader)) as batches:
            yield from islice(batches, first_step - passed, None)

    @staticmethod
    def _filled(windows: Iterator[_Window], pieces: Sequence[Piece], reader: Reader) -> Generator[Packed, None, None]:
        """Views of a window, while threads read the next ones' rows straight to their places."""
        free, filling = np.empty(0, np.int64), deque[_Window]()
        with closing(reader([piece.group for piece in pieces])) as groups, ThreadPoolExecutor(THREADS) as pool:
            for piece in pieces:
                targets, wanted = [], piece.rows.stop - piece.rows.start
                while wanted:
                    if not len(free):
                        filling.append(next(windows))
                        free = filling[-1].places
                    targets.append((filling[-1], free[:wanted]))
                    free, wanted = free[wanted:], wanted - len(targets[-1][1])
                task = pool.submit(piece.spread, next(groups, ()), [(w.rows, places) for w, places in targets])
                for window, _ in targets:
                    window.tasks.append(task)
                while len(filling) > WINDOWS_AHEAD:
                    yield from filling.popleft().batches()
            for window in chain(filling, windows):
                yield from window.batches()

    @property
    def _window_steps(self) -> int:
        return max(1, WINDOW_BYTES // (4 * self.layout.words * int(self.step_rows.max(initial=1))))

    def _windows(self, device: torch.device | None, first_step: int) -> Iterator[_Window]:
        generator, words = np.random.default_rng(self.seed), self.layout.words
        for start in range(0, len(self.step_rows), self._window_steps):
            sizes = self.step_rows[start : start + self._window_steps]
            places = np.arange(sizes.sum()) if self.seed is None else _deal(sizes, generator)
            if start >= first_step:  # earlier ones are still dealt, to keep the generator in step
                rows = allocate(len(places) * 4 * words, device).view(np.int32).reshape(len(places), words)
                yield _Window(rows, sizes, places, [])


def _after(pieces: Sequence[Piece], rows: int) -> list[Piece]:
    """The pieces without their first `rows` rows."""
    left = []
    for piece in pieces:
        if (start := piece.rows.start + max(rows, 0)) < piece.rows.stop:
            left.append(Piece(piece.group, slice(start, piece.rows.stop)))
        rows -= piece.rows.stop - piece.rows.start
    return left


def _deal(sizes: Places, generator: np.random.Generator) -> Places:
    """A place in the window for each row, dealt to its batches like cards, in a new order each round.

    A batch then fills from its start, as memory likes best. The sizes differ by one at most.
    """
    starts, rounds = sizes.cumsum() - sizes, sizes.min()
    dealt = generator.permuted(starts + np.arange(rounds)[:, None], axis=1)
    return np.concatenate([dealt.ravel(), (starts + rounds)[sizes > rounds]])
