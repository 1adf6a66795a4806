"""AdamW and a moving average for every weight but the id table's. All of its state lies on the weights' device."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.library import custom_op
from torch.optim.adamw import adamw

from fieldwise.config.settings import TrainSettings
from training.model.click_model import ClickModel

MOMENTUM, SQUARES_DECAY, EPSILON = 0.9, 0.999, 1e-8


class DenseOptimizer:
    def __init__(self, model: ClickModel, settings: TrainSettings) -> None:
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        for weight in self.weights:
            weight.data = weight.data.contiguous()  # the fused kernel reads a weight and its gradient in one order
        self.averages = [weight.detach().clone() for weight in self.weights]
        self.size = sum(weight.numel() for weight in self.weights)
        self._means = [torch.zeros_like(weight) for weight in self.weights]
        self._squares = [torch.zeros_like(weight) for weight in self.weights]
        self._groups = _group_by_rate(model, self.weights, settings.encoder_rate)
        self._weight_decay = settings.weight_decay

    def step(self, gradient: Tensor, steps: Tensor, rate: Tensor, average_decay: Tensor) -> None:
        """`gradient` holds those of `weights` end to end. `steps` counts this step too."""
        parts = gradient.split([weight.numel() for weight in self.weights])
        gradients = [part.view_as(weight).to(weight.dtype) for part, weight in zip(parts, self.weights, strict=True)]
        for factor, indices in self._groups.items():
            _fused_adamw(
                [self.weights[index] for index in indices],
                [gradients[index] for index in indices],
                [self._means[index] for index in indices],
                [self._squares[index] for index in indices],
                steps.float(),
                (rate * factor).float(),
                self._weight_decay,
            )
        share = (1 - average_decay).float()
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, share.to(weight.dtype))

    def state(self) -> dict[str, Tensor]:
        """By their names in a checkpoint, which numbers the moments group by group."""
        state = {f"average/{index}": average for index, average in enumerate(self.averages)}
        for number, index in enumerate(index for indices in self._groups.values() for index in indices):
            state[f"optimizer/{number}/exp_avg"] = self._means[index]
            state[f"optimizer/{number}/exp_avg_sq"] = self._squares[index]
        return state


def _group_by_rate(model: ClickModel, weights: Sequence[nn.Parameter], encoder_rate: float) -> dict[float, list[int]]:
    """The weights' indices by the factor on their learning rate. A module may declare a `learning_rate_factor`."""
    ungrouped = {weight: index for index, weight in enumerate(weights)}
    in_encoder = set() if model.encoder is None else set(model.encoder.modules())
    groups: dict[float, list[int]] = defaultdict(list)
    for module in model.modules():
        factor = getattr(module, "learning_rate_factor", 1.0) * (encoder_rate if module in in_encoder else 1)
        groups[factor] += [ungrouped.pop(weight) for weight in module.parameters(recurse=False) if weight in ungrouped]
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
    """Torch's own kernel. As an operator of ours it is compiled in place, where torch's would copy every tensor."""
    earlier_steps = (steps - 1).repeat(len(weights)).unbind()  # torch counts for each weight, and adds the one itself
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
