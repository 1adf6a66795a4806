"""Feed a rank with batches on its device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Shards
from training.data.batches import Epoch
from training.data.readers import Reader
from training.data.transfer import to_device
from training.data.waiting import with_waits
from training.engines import Engine
from training.loop.progress import Progress
from training.loop.watchdog import Watchdog


@dataclass(frozen=True)
class Loader:
    """Plans and reads this rank's batches. While it reads, it reports progress and feeds the watchdog."""

    shards: Shards
    batch_size: int  # the most rows in a training step, over all ranks
    engine: Engine
    reader: Reader
    watchdog: Watchdog

    @property
    def rank_rows(self) -> int:
        """The rows that each of this rank's batches is padded to. A training step needs one padding row at most."""
        rows = max(self.shards.rows["train"], 1)
        steps = math.ceil(rows / self.batch_size)
        return math.ceil(rows / (steps * self.engine.size))

    def plan_epoch(self, seed: Sequence[int]) -> Epoch:
        """Plan a shuffled reading of the training rows."""
        return Epoch.plan(self.shards, "train", self.batch_size, self.engine.rank, self.engine.size, seed)

    def plan_scoring(self, split: str, stride: int = 1) -> Epoch:
        """Plan a reading of `split` in the order of the shards, which takes one row group in `stride`."""
        batch_size = self.rank_rows * self.engine.size
        return Epoch.plan(self.shards, split, batch_size, self.engine.rank, self.engine.size, seed=None, stride=stride)

    def progress(self, activity: str, plan: Epoch, first_step: int = 0) -> Progress:
        """Make the progress display for a plan. Only rank 0 shows it."""
        total_rows = int(plan.global_step_rows.sum())
        done_rows = int(plan.global_step_rows[:first_step].sum())
        return Progress(activity, total_rows, done_rows, is_shown=self.engine.rank == 0)

    def read(self, plan: Epoch, progress: Progress, first_step: int = 0) -> Iterator[Tensor]:
        """Yield each step's packed rows, not yet padded. At the end, check that the ranks have read every row."""
        device = self.engine.device
        rows_read = int(plan.step_rows[:first_step].sum())
        batches = to_device(plan.batches(self.reader, device, first_step), device)
        for step, (words, seconds_waited) in enumerate(with_waits(batches, device), first_step):
            progress.advance(int(plan.global_step_rows[step]), seconds_waited)
            self.watchdog.feed()
            rows_read += len(words)
            yield words
        self._check_row_count(plan, rows_read)

    def _check_row_count(self, plan: Epoch, rows_of_rank: int) -> None:
        total = int(self.engine.sum(torch.tensor([rows_of_rank])))
        expected = int(plan.global_step_rows.sum())
        if total != expected:
            raise FieldwiseError(f"The ranks read {total:,} rows, but the manifest lists {expected:,}.")
