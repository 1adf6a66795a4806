"""Score a split and measure each task's scores. Nothing leaves the device until the split has been read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldwise.config.settings import TrainSettings
from fieldwise.data.tasks import Metrics, Task
from fieldwise.errors import InputError
from fieldwise.shards.layout import Block, RowLayout
from training.data.loader import Loader
from training.data.padding import Batch
from training.evaluation.accumulator import ScoredRows
from training.loop.graphs import Replayed, Work
from training.loop.recipe import choose_replay
from training.model.click_model import ClickModel

# Metrics take this many rows at a time, which spreads their kernel launches and their few waits over many batches.
ROWS_PER_UPDATE = 1 << 18


class BatchScorer:
    """Computes served logits for batches that are padded to one shape, so that a GPU can replay the forward pass."""

    def __init__(self, model: ClickModel, batch: Batch, replayed: bool) -> None:
        device = batch.words.device
        self._model = model
        self._batch = batch
        self._logits = torch.zeros(len(batch), len(model.heads), device=device)
        self._run: Work = Replayed(self._forward, device) if replayed else self._forward

    def __call__(self, words: Tensor) -> Tensor:
        """Return the logits of these packed rows, (rows, tasks). The next call overwrites them."""
        self._batch.load(words)
        self._run()
        return self._logits[: len(words)]

    @torch.no_grad()
    def _forward(self) -> None:
        output = self._model(self._batch.blocks)
        for index, head in enumerate(self._model.heads):
            self._logits[:, index].copy_(head.as_served(output.logits[index]))


@dataclass(frozen=True)
class Evaluator:
    loader: Loader
    settings: TrainSettings
    tasks: Sequence[Task]  # one for each of the model's heads

    def evaluate(self, model: ClickModel, split: str, detailed: bool = True, stride: int = 1) -> Metrics:
        """Measure one row group in every `stride`, over all ranks.

        The result is the main task's. If there are several tasks, its `tasks` has the metrics of each.
        `detailed` adds GAUC and slices, if the shards have groups and slices.
        """
        shards = self.loader.shards
        slices = shards.slices if detailed else {}
        grouped = detailed and shards.layout.grouped
        accumulators = [head.accumulator(slices, grouped) for head in model.heads]
        for rows_by_task in self.scored(model, split, stride):
            for accumulator, rows in zip(accumulators, rows_by_task, strict=True):
                accumulator.add(rows)
        results = [accumulator.result(self.loader.engine) for accumulator in accumulators]
        if not all(_is_finite(metrics) for metrics in results):
            raise diverged()
        if len(results) == 1:
            return results[0]
        by_name = {task.name: metrics for task, metrics in zip(self.tasks, results, strict=True)}
        return results[0].model_copy(update={"tasks": by_name})

    def scored(self, model: ClickModel, split: str, stride: int = 1) -> Iterator[list[ScoredRows]]:
        """Yield this rank's rows of a split for each task, in the order of the shards, many batches at a time."""
        loader = self.loader
        layout = loader.shards.layout
        device = loader.engine.device
        replayed = choose_replay(self.settings, device, model.has_user_parts)
        score = BatchScorer(model, Batch(loader.rank_rows, layout, device), replayed)
        plan = loader.plan_scoring(split, stride)

        pending: list[Tensor] = []
        with loader.progress(f"Scoring {split}", plan) as progress:
            for words in loader.read(plan, progress):
                pending.append(_replace_fields(words, score(words), layout))
                if len(pending) * loader.rank_rows >= ROWS_PER_UPDATE:
                    yield _unpack(torch.cat(pending), layout)
                    pending.clear()
        if pending:
            yield _unpack(torch.cat(pending), layout)


def _replace_fields(words: Tensor, logits: Tensor, layout: RowLayout) -> Tensor:
    """Copy packed rows with the logits in place of their fields. That keeps all that metrics need, in one launch."""
    before = words[:, : layout.fields.start]
    after = words[:, layout.fields.stop :]
    return torch.cat([before, logits.view(torch.int32), after], dim=1)


def _unpack(words: Tensor, shard_layout: RowLayout) -> list[ScoredRows]:
    """Read the rows that `_replace_fields` made, once for each task."""
    layout = shard_layout.with_blocks(Block("logits", "float32", width=shard_layout.tasks))
    floats = words.view(torch.float32)
    groups = None
    if layout.grouped:
        groups = words[:, layout.group].flatten().clone().view(torch.int64)  # the copy is aligned for 64 bits
    logits = floats[:, layout.fields]
    labels = floats[:, layout.labels]
    weights = floats[:, layout.weight]
    slice_ids = words[:, layout.slice_ids]
    return [ScoredRows(logits[:, task], labels[:, task], weights, slice_ids, groups) for task in range(layout.tasks)]


def _is_finite(metrics: Metrics) -> bool:
    return all(math.isfinite(value) for _, value in metrics if isinstance(value, float))


def diverged() -> InputError:
    return InputError(
        "Training diverged: the model's output is not finite. "
        "Lower `train.learning_rate`, or use a `scaling` other than raw."
    )
