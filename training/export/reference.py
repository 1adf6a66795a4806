"""The trained model's predictions, which a bundle must reproduce, and how far float32 rounding alone may move them."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldwise.data.blocks import Blocks
from training.model.click_model import ClickModel

CELLS_PER_CALL = 1 << 16
MIN_ROWS_PER_CALL = 64  # an encoder builds its tables on each call, which outweighs a few rows
LOGIT_TOLERANCE = 1e-4
LEAST_TOLERANCE = 1e-12
JITTER = 1e-6  # relative; about ten float32 roundings
JITTER_DRAWS = 4
JITTER_MARGIN = 10  # rounding may move a logit so many times as far as the jitter did


@torch.no_grad()
def served_logits(model: ClickModel, blocks: Blocks) -> Tensor:
    """Return each row's logit in float64. The rows go through the model a few at a time, to bound its memory."""
    cells_per_row = sum(block.shape[1] for block in blocks.values())
    rows_per_call = max(MIN_ROWS_PER_CALL, CELLS_PER_CALL // cells_per_row)
    pieces = [torch.tensor(block).split(rows_per_call) for block in blocks.values()]
    batches = [dict(zip(blocks, tensors, strict=True)) for tensors in zip(*pieces, strict=True)]
    return torch.cat([model.logit(batch) for batch in batches]).double()


def predictions(model: ClickModel, blocks: Blocks) -> NDArray[np.float64]:
    return model.head.link(served_logits(model, blocks)).numpy()


def score_tolerance(
    model: ClickModel, blocks: Blocks, trained_logits: Tensor, served: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return how far each of a bundle's predictions, `served`, may lie from the trained model's.

    A row of extreme values sums huge terms that cancel, so two right implementations can differ on it. For a row that
    misses the plain tolerance, jittering the weights measures how much rounding can explain.
    """
    trained = model.head.link(trained_logits).numpy()
    tolerance = _change_in_prediction(model, trained_logits, LOGIT_TOLERANCE) + LEAST_TOLERANCE
    suspects = np.flatnonzero(np.abs(served - trained) > tolerance)
    if not suspects.size:
        return tolerance
    suspect_blocks = {name: block[suspects] for name, block in blocks.items()}
    logit = served_logits(model, suspect_blocks)
    reach = LOGIT_TOLERANCE + JITTER_MARGIN * _change_under_jitter(model, suspect_blocks, logit)
    tolerance[suspects] += _change_in_prediction(model, logit, reach)
    return tolerance


def _change_in_prediction(model: ClickModel, logit: Tensor, reach: Tensor | float) -> NDArray[np.float64]:
    """Return how far a prediction moves when its logit moves by `reach`, averaged over both directions."""
    link = model.head.link
    return (link(logit + reach) - link(logit - reach)).numpy() / 2


@torch.no_grad()
def _change_under_jitter(model: ClickModel, blocks: Blocks, logit: Tensor) -> Tensor:
    """Return the most that each row's logit moves when every weight is changed by a few roundings."""
    generator = torch.Generator().manual_seed(0)
    largest_change = torch.zeros_like(logit)
    for _ in range(JITTER_DRAWS):
        jittered = copy.deepcopy(model)
        for weight in jittered.parameters():
            weight.mul_(1 + JITTER * torch.randn(weight.shape, generator=generator))
        change = (served_logits(jittered, blocks) - logit).abs()
        largest_change = largest_change.maximum(change)
    return largest_change
