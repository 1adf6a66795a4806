"""Plan one rank's batches for an epoch. Every row comes exactly once, and every rank takes the same number of steps."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fieldwise.shards.files import RowGroup
from fieldwise.shards.layout import Packed, RowLayout
from fieldwise.shards.table import Shards
from training.data.readers import Reader
from training.data.transfer import allocate
from training.data.windows import GroupSlice, Window, fill_windows, shuffled_positions

# Shards are shuffled as a whole already. Mixing a window of row groups makes the batches differ between epochs.
WINDOW_BYTES = 24 << 20


@dataclass(frozen=True)
class Epoch:
    """One rank's share of one reading of a split, for training or for scoring."""

    layout: RowLayout
    slices: Sequence[GroupSlice]  # what this rank reads, in order
    step_rows: NDArray[np.int64]  # this rank's rows at each step; with more ranks than rows, some have none
    global_step_rows: NDArray[np.int64]  # the rows of all ranks at each step
    seed: Sequence[int] | None  # for the order within a window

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
        """Plan from the manifest alone, so that all ranks agree without talking to each other.

        `batch_size` is the most rows in a step, over all ranks. Without a `seed`, rows keep the order of the shards.
        One row group in `stride` is read.
        """
        groups = shards.row_groups(split)[::stride]
        total_rows = sum(group.rows for group in groups)
        rank_seed = None
        if seed is not None:
            order = np.random.default_rng(seed).permutation(len(groups))
            groups = [groups[index] for index in order]
            rank_seed = [*seed, rank + 1]

        step_boundaries = _step_boundaries(total_rows, batch_size)
        rank_boundaries = _share_of_rank(step_boundaries, rank, ranks)
        # Each rank reads one contiguous range of the rows, after the ranges of the lower ranks.
        first_row = sum(_share_of_rank(total_rows, lower_rank, ranks) for lower_rank in range(rank))
        end_row = first_row + _share_of_rank(total_rows, rank, ranks)
        return cls(
            layout=shards.layout,
            slices=_slices_between(groups, first_row, end_row),
            step_rows=np.diff(rank_boundaries),
            global_step_rows=np.diff(step_boundaries),
            seed=rank_seed,
        )

    def batches(
        self, reader: Reader, device: torch.device | None = None, first_step: int = 0
    ) -> Generator[Packed, None, None]:
        """Yield this rank's batches from `first_step` on, in host memory that suits a copy to `device`."""
        # Reading starts with the window that holds `first_step`.
        window_start = first_step - first_step % self._steps_per_window
        skipped_rows = int(self.step_rows[:window_start].sum())
        windows = self._windows(device, window_start)
        slices = _without_first_rows(self.slices, skipped_rows)
        with closing(fill_windows(windows, slices, reader)) as batches:
            yield from islice(batches, first_step - window_start, None)

    @property
    def _steps_per_window(self) -> int:
        batch_bytes = self.layout.row_bytes * int(self.step_rows.max(initial=1))
        return max(1, WINDOW_BYTES // batch_bytes)

    def _windows(self, device: torch.device | None, first_step: int) -> Iterator[Window]:
        """Allocate the empty windows from `first_step` on, one at a time."""
        generator = np.random.default_rng(self.seed)
        steps_per_window = self._steps_per_window
        for step in range(0, len(self.step_rows), steps_per_window):
            batch_sizes = self.step_rows[step : step + steps_per_window]
            rows = int(batch_sizes.sum())
            # Skipped windows are shuffled too, so that a resumed epoch draws the same numbers.
            positions = np.arange(rows) if self.seed is None else shuffled_positions(batch_sizes, generator)
            if step >= first_step:
                memory = allocate(rows * self.layout.row_bytes, device)
                buffer = memory.view(np.int32).reshape(rows, self.layout.words)
                yield Window(buffer, batch_sizes, positions)


def _step_boundaries(total_rows: int, batch_size: int) -> NDArray[np.int64]:
    """Return the rows that are done after 0, 1, 2, ... steps.

    Steps differ by one row at most, so that the last one is not a small, noisy remainder.
    """
    steps = (total_rows + batch_size - 1) // batch_size
    rows_per_step, extra_rows = divmod(total_rows, max(steps, 1))
    steps_done = np.arange(steps + 1)
    return steps_done * rows_per_step + np.minimum(steps_done, extra_rows)


def _share_of_rank[Count: (int, NDArray[np.int64])](rows: Count, rank: int, ranks: int) -> Count:
    """Return how many of `rows` fall to `rank`, if they are handed to the ranks in turn."""
    return (rows + ranks - 1 - rank) // ranks


def _slices_between(groups: Sequence[RowGroup], first_row: int, end_row: int) -> list[GroupSlice]:
    """Find a range of rows, which are numbered through all `groups`, in the groups that hold it."""
    slices = []
    group_offset = 0
    for group in groups:
        start = max(first_row - group_offset, 0)
        stop = min(end_row - group_offset, group.rows)
        if start < stop:
            slices.append(GroupSlice(group, start, stop))
        group_offset += group.rows
    return slices


def _without_first_rows(slices: Sequence[GroupSlice], rows: int) -> list[GroupSlice]:
    remaining = []
    for group_slice in slices:
        skipped = min(rows, group_slice.rows)
        rows -= skipped
        if skipped < group_slice.rows:
            remaining.append(GroupSlice(group_slice.group, group_slice.start + skipped, group_slice.stop))
    return remaining
