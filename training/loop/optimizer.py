"""The optimiser of all weights except the id table."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.library import custom_op
from torch.optim.adamw import adamw

from encoders.interface import Encoder
from fieldwise.config.settings import TrainSettings
from training.model.click_model import ClickModel

MOMENTUM = 0.9  # Adam's beta1
SQUARES_DECAY = 0.999  # Adam's beta2
EPSILON = 1e-8


class DenseOptimizer:
    """AdamW, and a moving average of the weights.

    Unlike in `torch.optim`, the step count and the learning rate are tensors too, so a step can be replayed as a graph.
    """

    def __init__(self, model: ClickModel, settings: TrainSettings) -> None:
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        for weight in self.weights:
            weight.data = weight.data.contiguous()  # the fused kernel reads a weight and its gradient in one order
        self.averages = [weight.detach().clone() for weight in self.weights]
        self.size = sum(weight.numel() for weight in self.weights)
        self._means = [torch.zeros_like(weight) for weight in self.weights]
        self._squares = [torch.zeros_like(weight) for weight in self.weights]
        self._indices_by_rate = _group_by_rate(model, self.weights, settings.encoder_rate)
        self._weight_decay = settings.weight_decay

    def step(self, gradient: Tensor, steps: Tensor, rate: Tensor, average_decay: Tensor) -> None:
        """Update the weights. `gradient` has their gradients end to end, and `steps` counts this step too."""
        parts = gradient.split([weight.numel() for weight in self.weights])
        gradients = [part.view_as(weight).to(weight.dtype) for part, weight in zip(parts, self.weights, strict=True)]
        for rate_factor, indices in self._indices_by_rate.items():
            _fused_adamw(
                [self.weights[index] for index in indices],
                [gradients[index] for index in indices],
                [self._means[index] for index in indices],
                [self._squares[index] for index in indices],
                steps.float(),
                (rate * rate_factor).float(),
                self._weight_decay,
            )
        new_share = (1 - average_decay).float()
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, new_share.to(weight.dtype))

    def state(self) -> dict[str, Tensor]:
        """Return the averages and Adam's moments, by their names in a checkpoint."""
        state = {f"average/{index}": average for index, average in enumerate(self.averages)}
        # A checkpoint numbers the moments as `torch.optim` does: one group of weights after another.
        for number, index in enumerate(chain.from_iterable(self._indices_by_rate.values())):
            state[f"optimizer/{number}/exp_avg"] = self._means[index]
            state[f"optimizer/{number}/exp_avg_sq"] = self._squares[index]
        return state


def _group_by_rate(model: ClickModel, weights: Sequence[nn.Parameter], encoder_rate: float) -> dict[float, list[int]]:
    """Group the indices of `weights` by the factor on their learning rate."""
    ungrouped = {weight: index for index, weight in enumerate(weights)}
    encoder_modules = set() if model.encoder is None else set(model.encoder.modules())
    groups: dict[float, list[int]] = defaultdict(list)
    for module in model.modules():
        factor = module.learning_rate_factor if isinstance(module, Encoder) else 1.0
        if module in encoder_modules:
            factor *= encoder_rate
        group = groups[factor]  # groups keep the order of the modules, which a checkpoint relies on
        for weight in module.parameters(recurse=False):
            if weight in ungrouped:  # it may be frozen, or shared with an earlier module
                group.append(ungrouped.pop(weight))
    return {factor: indices for factor, indices in groups.items() if indices}


@custom_op("fieldwise::fused_adamw", mutates_args=("weights", "means", "squares"))
def _fused_adamw(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: Tensor,
    rate: Tensor,
    weight_decay: float,
) -> None:
    """Call torch's fused kernel. Compiled directly, it would copy every tensor; a custom operator works in place."""
    # Torch keeps a step count for each weight, and adds the current step itself.
    earlier_steps = (steps - 1).repeat(len(weights)).unbind()
    adamw(
        weights,
        gradients,
        means,
        squares,
        max_exp_avg_sqs=[],
        state_steps=list(earlier_steps),
        fused=True,
        amsgrad=False,
        beta1=MOMENTUM,
        beta2=SQUARES_DECAY,
        lr=rate,
        weight_decay=weight_decay,
        eps=EPSILON,
        maximize=False,
    )
