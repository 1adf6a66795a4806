"""Score a split and measure the scores. Nothing leaves the device until the split has been read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import InputError
from fieldwise.shards.table import RowLayout
from training.data.loader import Loader
from training.data.padding import Batch
from training.evaluation.metrics import Metrics, ScoredRows
from training.loop.graphs import Replayed, Work
from training.loop.recipe import choose_replay
from training.model.click_model import ClickModel

# Metrics take this many rows at a time, which spreads their launches and their few waits over many batches.
ROWS_PER_UPDATE = 1 << 18


class BatchScorer:
    """A model's logits for batches that are padded to one shape, so that a GPU can replay the forward pass."""

    def __init__(self, model: ClickModel, batch: Batch, replayed: bool) -> None:
        self._model, self._batch = model, batch
        self._logits = torch.zeros(len(batch), device=batch.words.device)
        self._run: Work = Replayed(self._forward, batch.words.device) if replayed else self._forward

    def __call__(self, words: Tensor) -> Tensor:
        """For the real rows. The next call overwrites them."""
        self._batch.load(words)
        self._run()
        return self._logits[: len(words)]

    @torch.no_grad()
    def _forward(self) -> None:
        self._logits.copy_(self._model.logit(self._batch.inputs, self._batch.ids))


@dataclass(frozen=True)
class Evaluator:
    loader: Loader
    settings: TrainSettings

    def evaluate(self, model: ClickModel, split: str, detailed: bool = True, stride: int = 1) -> dict[str, Any]:
        """Metrics over all ranks. `detailed` adds GAUC and slices, where the shards have them."""
        shards, engine = self.loader.shards, self.loader.engine
        slices = shards.slices if detailed else {}
        metrics = Metrics(slices, detailed and shards.layout.grouped, model.typical_logit, engine.device)
        for rows in self.scored(model, split, stride):
            metrics.add(rows)
        result = metrics.result(engine)
        if not math.isfinite(result["logloss"] or 0):
            raise diverged()
        return result

    def scored(self, model: ClickModel, split: str, stride: int = 1) -> Iterator[ScoredRows]:
        """This rank's rows of a split, in the order of the shards, many batches at a time."""
        loader, layout, device = self.loader, self.loader.shards.layout, self.loader.engine.device
        replayed = choose_replay(self.settings, device, model.has_own_parts)
        score = BatchScorer(model, Batch(loader.rank_rows, layout, device), replayed)
        plan = loader.plan_scoring(split, stride)
        pending: list[Tensor] = []
        with loader.progress(f"Scoring {split}", plan) as progress:
            for words in loader.read(plan, progress):
                pending.append(_without_fields(score(words), words, layout))
                if len(pending) * loader.rank_rows >= ROWS_PER_UPDATE:
                    yield _unpack(torch.cat(pending), layout)
                    pending.clear()
        if pending:
            yield _unpack(torch.cat(pending), layout)


def _without_fields(logits: Tensor, words: Tensor, layout: RowLayout) -> Tensor:
    """Packed rows with the logit as their only field, which is all that metrics need."""
    before, after = words[:, : layout.inputs.start], words[:, layout.ids.stop :]
    return torch.cat([before, logits.view(torch.int32)[:, None], after], dim=1)


def _unpack(words: Tensor, full_layout: RowLayout) -> ScoredRows:
    layout = RowLayout(numeric=1, categorical=0, slices=full_layout.slices, grouped=full_layout.grouped)
    floats = words.view(torch.float32)
    return ScoredRows(
        logits=floats[:, layout.inputs.start],
        labels=floats[:, layout.LABEL],
        weights=floats[:, layout.WEIGHT],
        slice_ids=words[:, layout.slice_ids],
        groups=words[:, layout.group].flatten().clone().view(torch.int64) if layout.grouped else None,
    )


def diverged() -> InputError:
    return InputError(
        "Training diverged: the model's output is not finite. "
        "Lower `train.learning_rate`, or use a `scaling` other than raw."
    )
