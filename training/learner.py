"""One gradient step, and the state that it changes: weights, their moving average, and the optimiser."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from encoders.running import RunningQuantiles
from fieldwise.settings import TrainSettings
from training.batches import Batch
from training.engines import Engine
from training.model import ClickModel


class Learner:
    def __init__(self, model: ClickModel, settings: TrainSettings, engine: Engine, average: float = 0.0) -> None:
        """`average` is how much of the moving average each step keeps."""
        self.average = average
        self.model, self.settings, self.engine = model.to(engine.device), settings, engine
        for module in model.modules():
            if isinstance(module, RunningQuantiles):
                module.gather = engine.gather
        self._penalised: list[Any] = [module for module in model.modules() if hasattr(module, "penalty")]
        self._trained, self.optimizer = engine.distribute(model, _make_optimizer(model, settings))
        self._weights: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._average = [weight.detach().clone() for weight in self._weights]
        self.steps = 0

    def step(self, batch: Batch, total_weight: float) -> Tensor:
        """Learn from this rank's part of a batch whose loss is divided by `total_weight`. Returns the summed loss."""
        logits = self._trained(batch.inputs, batch.ids)
        labels = batch.labels[:, None].expand_as(logits)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(dim=1)
        loss = (loss * batch.weights).sum()
        # The engine averages over ranks. This scale makes that the mean over all rows, however they are shared out.
        objective = loss * (self.engine.size / total_weight)
        objective = sum((module.penalty for module in self._penalised if module.penalty is not None), objective)
        self.optimizer.zero_grad()
        objective.backward()
        with self.engine.averaged_gradients(self.optimizer):
            nn.utils.clip_grad_norm_(self._weights, self.settings.clip, foreach=True)
            self.optimizer.step()
        self.steps += 1
        with torch.no_grad():
            # The average forgets quickly at first, or it would hold on to the random start.
            decay = min(self.average, self.steps / (self.steps + 9))
            torch._foreach_lerp_(self._average, self._weights, 1 - decay)
        return loss.detach()

    def scale_learning_rate(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.settings.learning_rate * group["factor"] * factor

    @contextmanager
    def averaged(self) -> Iterator[ClickModel]:
        """The model with its averaged weights, set for evaluation."""
        # Each rank's batch norm has seen other rows. The model that is evaluated must be the one that is exported.
        for name, buffer in self.model.named_buffers():
            if name.endswith((".running_mean", ".running_var")):
                buffer.copy_(self.engine.sum(buffer) / self.engine.size)
        self._swap()
        try:
            yield self.model.eval()
        finally:
            self._swap()
            self.model.train()

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in zip(self._weights, self._average, strict=True):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def state(self) -> dict[str, Tensor]:
        moments = self.optimizer.state_dict()["state"]
        return {
            "steps": torch.tensor(self.steps),
            **prefixed("model", self.model.state_dict()),
            **prefixed("average", {str(place): average for place, average in enumerate(self._average)}),
            **{f"optimizer/{place}/{name}": value for place, own in moments.items() for name, value in own.items()},
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        self.model.load_state_dict(section("model", state))
        for place, average in enumerate(self._average):
            average.copy_(state[f"average/{place}"])
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in section("optimizer", state).items():
            place_text, name = key.split("/")
            moments[int(place_text)][name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }


def _make_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    """A module's `learning_rate_factor` scales the rate of its own parameters."""
    by_factor: dict[float, list[Tensor]] = defaultdict(list)
    for module in model.modules():
        own = [parameter for parameter in module.parameters(recurse=False) if parameter.requires_grad]
        by_factor[getattr(module, "learning_rate_factor", 1.0)] += own
    groups = [
        {"params": own, "lr": settings.learning_rate * factor, "factor": factor}
        for factor, own in by_factor.items()
        if own
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
