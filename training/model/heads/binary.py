"""The head of a binary task."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from training.evaluation.accumulator import Slices
from training.evaluation.binary_metrics import BinaryAccumulator
from training.model.heads.base import Head


class BinaryHead(Head):
    """Takes one feature as the log odds relative to an average row, and learns it with log loss."""

    prior: Tensor  # the log odds of the train rows as sampled, so that an untrained model predicts their rate
    correction: Tensor  # log(keep_negatives), which undoes the sampling of negatives

    def __init__(self, positive_rate: float = 0.5, keep_negatives: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("prior", torch.tensor(math.log(positive_rate / (1 - positive_rate))))
        self.register_buffer("correction", torch.tensor(math.log(keep_negatives)))

    @classmethod
    def check_labels(cls, shards: Shards, task_index: int) -> None:
        for split in ("train", "valid"):
            if 0 < shards.positive_weight(split, task_index) < shards.weight(split):
                continue
            rows = shards.rows[split]
            problem = f"all {rows:,} {split} rows have the same label" if rows else f"{split} is empty"
            raise InputError(
                f"Training needs both labels in train and in valid, but {problem}. Check `split` and `label`."
            )

    @classmethod
    def for_training(cls, shards: Shards, task_index: int) -> Self:
        positive_rate = shards.positive_weight("train", task_index) / shards.weight("train")
        if task_index > 0:  # rows are sampled by the main task's label, so the correction holds for that task only
            return cls(positive_rate)
        return cls(positive_rate, shards.keep_negatives)

    def forward(self, features: Tensor) -> Tensor:
        # Under autocast the features are bfloat16, which is too coarse for a logit.
        return features.squeeze(2).to(self.prior.dtype) + self.prior

    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        labels_by_member = labels[:, None].expand_as(logits)
        return nn.functional.binary_cross_entropy_with_logits(logits, labels_by_member, reduction="none").mean(dim=1)

    def as_served(self, logits: Tensor) -> Tensor:
        return logits.mean(dim=1) + self.correction

    def link(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def accumulator(self, slices: Slices, grouped: bool) -> BinaryAccumulator:
        typical_logit = float(self.prior + self.correction)
        return BinaryAccumulator(slices, grouped, typical_logit, self.prior.device)

    def continue_from(self, old: Self) -> None:
        """Keep `prior + correction`, so that served logits stay the same even if `keep_negatives` has changed."""
        self.prior.copy_(old.prior + old.correction - self.correction)
