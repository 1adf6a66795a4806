"""The trained model's own scores, and how far float32 rounding alone may move each."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from training.model.click_model import ClickModel

CELLS_PER_CALL = 1 << 16
MIN_ROWS_PER_CALL = 64  # an encoder builds its tables on each call, which outweighs a few rows
LOGIT_TOLERANCE = 1e-4
JITTER = 1e-6  # relative; about ten float32 roundings
JITTER_DRAWS = 4


@torch.no_grad()
def logits(model: ClickModel, inputs: NDArray[np.float32], ids: NDArray[Any]) -> torch.Tensor:
    step = max(MIN_ROWS_PER_CALL, CELLS_PER_CALL // (inputs.shape[1] + ids.shape[1]))
    parts = zip(torch.tensor(inputs).split(step), torch.tensor(ids).split(step), strict=True)
    return torch.cat([model.logit(*part) for part in parts]).double()


def probabilities(model: ClickModel, inputs: NDArray[np.float32], ids: NDArray[Any]) -> NDArray[np.float64]:
    return logits(model, inputs, ids).sigmoid().numpy()


@torch.no_grad()
def score_tolerance(
    model: ClickModel,
    inputs: NDArray[np.float32],
    ids: NDArray[Any],
    trained: NDArray[np.float64],
    served: NDArray[np.float64],
) -> NDArray[np.float64]:
    """How far each served probability may lie from the trained one.

    A row of extreme values sums huge terms that cancel, so two right implementations can differ on it. Where the
    plain tolerance is missed, jittering the weights measures how much rounding can explain.
    """
    tolerance = LOGIT_TOLERANCE * trained * (1 - trained) + 1e-12
    if not (suspect := np.flatnonzero(np.abs(served - trained) > tolerance)).size:
        return tolerance
    exact = logits(model, inputs[suspect], ids[suspect])
    spread, generator = torch.zeros_like(exact), torch.Generator().manual_seed(0)
    for _ in range(JITTER_DRAWS):
        jittered = copy.deepcopy(model)
        for weight in jittered.parameters():
            weight.mul_(1 + JITTER * torch.randn(weight.shape, generator=generator))
        spread = spread.maximum((logits(jittered, inputs[suspect], ids[suspect]) - exact).abs())
    reach = LOGIT_TOLERANCE + 10 * spread
    tolerance[suspect] += ((exact + reach).sigmoid() - (exact - reach).sigmoid()).numpy() / 2
    return tolerance
