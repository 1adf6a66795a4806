"""One rank's batches for one pass over a split. Every row comes exactly once, and every rank takes the same steps."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldwise.errors import FieldwiseError
from fieldwise.shards import Packed, RowGroup, RowLayout, Shards
from training.readers import Reader

# Shards are shuffled as a whole already. Mixing a window of row groups makes the batches differ between epochs.
WINDOW_BYTES = 16 << 20


@dataclass(frozen=True)
class Piece:
    group: RowGroup
    rows: slice

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)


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

    def batches(self, reader: Reader) -> Iterator[Packed]:
        windows = self._windows(reader)
        with closing(windows), ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, windows, None)
            held = np.empty((0, self.layout.words), np.int32)
            for wanted in self.step_rows.tolist():
                parts = [held[:wanted]]
                wanted, held = wanted - len(parts[0]), held[wanted:]
                while wanted:
                    window = ahead.result()
                    assert window is not None
                    ahead = pool.submit(next, windows, None)
                    parts.append(window[:wanted])
                    wanted, held = wanted - len(parts[-1]), window[wanted:]
                yield np.concatenate(parts) if len(parts) > 1 else parts[0]
            ahead.result()

    def _windows(self, reader: Reader) -> Generator[Packed, None, None]:
        words, generator = self.layout.words, np.random.default_rng(self.seed)
        whole_row = np.dtype((np.void, 4 * words))
        with closing(reader([piece.group for piece in self.pieces], words)) as groups:
            for pieces in self._by_window():
                size = sum(map(len, pieces))
                window = np.empty((size, words), np.int32)
                places = np.arange(size) if self.seed is None else generator.permutation(size)
                for piece in pieces:
                    rows = next(groups, None)
                    if rows is None or len(rows) != piece.group.rows:
                        raise FieldwiseError(
                            f"The reader gave {0 if rows is None else len(rows)} rows for row group "
                            f"{piece.group.index} of {piece.group.file}, but the manifest lists {piece.group.rows}."
                        )
                    window.view(whole_row)[places[: len(piece)], 0] = rows[piece.rows].view(whole_row)[:, 0]
                    places = places[len(piece) :]
                yield window

    def _by_window(self) -> Iterator[list[Piece]]:
        window: list[Piece] = []
        for piece in self.pieces:
            window.append(piece)
            if (sum(map(len, window)) + len(piece) // 2) * 4 * self.layout.words >= WINDOW_BYTES:
                yield window
                window = []
        if window:
            yield window


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    ids: Tensor
    labels: Tensor
    weights: Tensor

    @classmethod
    def unpack(cls, packed: Packed, layout: RowLayout, device: torch.device) -> Self:
        """One transfer to the device, and views of it."""
        words = torch.from_numpy(packed).to(device, non_blocking=True)
        floats = words.view(torch.float32)
        return cls(floats[:, layout.inputs], words[:, layout.ids], floats[:, layout.LABEL], floats[:, layout.WEIGHT])
