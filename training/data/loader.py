"""One rank's batches on its device, under a watchdog, with their count checked against the manifest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Shards
from training.data.batches import Pass
from training.data.readers import Reader
from training.data.transfer import to_device
from training.data.waiting import with_waits
from training.engines import Engine
from training.loop.progress import Progress
from training.loop.watchdog import Watchdog


@dataclass(frozen=True)
class Loader:
    shards: Shards
    batch_size: int  # the most rows in a training step, over all ranks
    engine: Engine
    reader: Reader
    watchdog: Watchdog

    @property
    def rank_rows(self) -> int:
        """The rows that every batch of the run is padded to. An epoch's steps are equal, so that is one row at most."""
        rows = max(self.shards.rows["train"], 1)
        steps = math.ceil(rows / self.batch_size)
        return math.ceil(rows / (steps * self.engine.size))

    def plan_epoch(self, seed: Sequence[int]) -> Pass:
        return Pass.plan(self.shards, "train", self.batch_size, self.engine.rank, self.engine.size, seed)

    def plan_scoring(self, split: str, stride: int = 1) -> Pass:
        engine = self.engine
        return Pass.plan(self.shards, split, self.rank_rows * engine.size, engine.rank, engine.size, None, stride)

    def progress(self, activity: str, plan: Pass, first_step: int = 0) -> Progress:
        rows = plan.global_step_rows
        return Progress(activity, int(rows.sum()), int(rows[:first_step].sum()), is_shown=self.engine.rank == 0)

    def read(self, plan: Pass, progress: Progress, first_step: int = 0) -> Iterator[Tensor]:
        """Packed rows, not yet padded."""
        device = self.engine.device
        rows_read = int(plan.step_rows[:first_step].sum())
        batches = to_device(plan.batches(self.reader, device, first_step), device)
        for step, (words, waited) in enumerate(with_waits(batches, device), first_step):
            progress.advance(int(plan.global_step_rows[step]), waited)
            self.watchdog.feed()
            rows_read += len(words)
            yield words
        total, listed = int(self.engine.sum(torch.tensor([rows_read]))), int(plan.global_step_rows.sum())
        if total != listed:
            raise FieldwiseError(f"The ranks read {total:,} rows, but the manifest lists {listed:,}.")
