"""One gradient step, and the state that it changes: weights, their moving average, and the optimiser."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch import config as functorch_config

from encoders.running import RunningQuantiles
from fieldwise.settings import TrainSettings
from training.engines import Engine
from training.id_table import IdTableOptimizer
from training.model import ClickModel
from training.recipe import choose_bfloat16
from training.transfer import Batch


class _WithPenalty(nn.Module):
    """The logits and the modules' extra losses from one call, so that DDP and the compiler see both."""

    def __init__(self, model: ClickModel) -> None:
        super().__init__()
        self.model, self.has_own_parts = model, model.has_own_parts
        self._penalised: list[Any] = [module for module in model.modules() if hasattr(module, "penalty")]

    def forward(self, inputs: Tensor, ids: Tensor, looked_up: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        logits = self.model(inputs, ids, looked_up)
        return logits, [module.penalty for module in self._penalised if module.penalty is not None]


class Learner:
    def __init__(
        self, model: ClickModel, settings: TrainSettings, engine: Engine, average: float = 0.0, is_trained: bool = False
    ) -> None:
        """`average` is how much of the moving average each step keeps."""
        self.average, self._is_trained = average, is_trained
        self.model, self.settings, self.engine = model.to(engine.device), settings, engine
        for module in model.modules():
            if isinstance(module, RunningQuantiles):
                module.gather = engine.gather
        table = None if model.embeddings is None else model.embeddings.requires_grad_(False)
        trained, self.optimizer = engine.distribute(_WithPenalty(model), _make_optimizer(model, settings))
        self._table = None if table is None else IdTableOptimizer(table, engine)
        self._weights: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._average = [weight.detach().clone() for weight in self._weights]
        self.steps, self._rate = 0, settings.learning_rate

        on_gpu = engine.device.type == "cuda"
        self._narrow = choose_bfloat16(settings, engine.device)
        self._forward: Callable[..., Any] = trained
        if settings.compile:
            # On a GPU this also replays the forward and the backward pass as CUDA graphs.
            self._forward = torch.compile(trained, dynamic=False, mode="reduce-overhead" if on_gpu else None)

    def step(self, batch: Batch, total_weight: float) -> Tensor:
        """Learn from this rank's part of a batch whose loss is divided by `total_weight`. Returns the summed loss."""
        self.optimizer.zero_grad()
        if self.settings.compile:
            torch.compiler.cudagraph_mark_step_begin()
        rows, looked_up = self.model.table_rows(batch.ids), None
        if self._table:
            looked_up = nn.functional.embedding(rows, self._table.weights).requires_grad_()
        # The compiler would otherwise narrow the whole backward pass, the encoders' float32 parts included.
        with (
            functorch_config.patch(backward_pass_autocast="off"),
            torch.autocast(self.engine.device.type, torch.bfloat16, self._narrow),
        ):
            logits, penalties = self._forward(batch.inputs.contiguous(), batch.ids.contiguous(), looked_up)
        labels = batch.labels[:, None].expand_as(logits)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(dim=1)
        loss = (loss * batch.weights).sum()
        # The engine averages over ranks. This scale makes that the mean over all rows, however they are shared out.
        sum(penalties, loss * (self.engine.size / total_weight)).backward()
        with self.engine.averaged_gradients(self.optimizer), torch.no_grad():
            self._update(rows, looked_up)
        return loss.detach()

    def _update(self, rows: Tensor, looked_up: Tensor | None) -> None:
        self.steps += 1
        # The average forgets quickly at first, or it would hold on to a random start.
        decay = self.average if self._is_trained else min(self.average, self.steps / (self.steps + 9))
        norm = nn.utils.get_total_norm([w.grad for w in self._weights if w.grad is not None], foreach=True)
        if self._table and looked_up is not None:
            own = torch.zeros_like(looked_up) if looked_up.grad is None else looked_up.grad
            rows, gradients, table_norm = self._table.merge(rows, own)
            norm = torch.hypot(norm, table_norm)
            gradients *= (self.settings.clip / (norm + 1e-6)).clamp(max=1)
            shrink = 1 - self._rate * self.settings.weight_decay
            self._table.step(rows, gradients, self.steps, self._rate, shrink, decay)
        nn.utils.clip_grads_with_norm_(self._weights, self.settings.clip, norm, foreach=True)
        self.optimizer.step()
        torch._foreach_lerp_(self._average, self._weights, 1 - decay)

    def scale_learning_rate(self, factor: float) -> None:
        self._rate = self.settings.learning_rate * factor
        for group in self.optimizer.param_groups:
            group["lr"] = self._rate * group["factor"]

    def settle(self) -> None:
        """Leave nothing pending and nothing that differs between ranks, so that rank 0's state stands for all."""
        for name, buffer in self.model.named_buffers():
            if name.endswith((".running_mean", ".running_var")):  # each rank's batch norm has seen other rows
                buffer.copy_(self.engine.sum(buffer) / self.engine.size)
        if self._table:
            self._table.catch_up()

    @contextmanager
    def averaged(self) -> Iterator[ClickModel]:
        """The model with its averaged weights, set for evaluation."""
        self.settle()
        self._swap()
        try:
            yield self.model.eval()
        finally:
            self._swap()
            self.model.train()

    @torch.no_grad()
    def _swap(self) -> None:
        pairs = list(zip(self._weights, self._average, strict=True))
        if self._table:
            pairs.append((self._table.weights, self._table.average))
        for weight, average in pairs:
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def _running(self) -> dict[str, Tensor]:
        """The state that neither the model nor torch's optimiser holds."""
        running = prefixed("average", {str(place): average for place, average in enumerate(self._average)})
        if self._table:
            running |= prefixed("table", {"average": self._table.average, "squares": self._table.squares})
        return running

    def state(self) -> dict[str, Tensor]:
        """Whole only after `settle`."""
        moments = self.optimizer.state_dict()["state"]
        return {
            "steps": torch.tensor(self.steps),
            **self._running(),
            **prefixed("model", self.model.state_dict()),
            **{f"optimizer/{place}/{name}": value for place, own in moments.items() for name, value in own.items()},
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for name, tensor in self._running().items():
            tensor.copy_(state[name])
        self.model.load_state_dict(section("model", state))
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


def _make_optimizer(model: ClickModel, settings: TrainSettings) -> torch.optim.Optimizer:
    """A module's `learning_rate_factor` scales the rate of its own parameters."""
    by_factor: dict[float, list[Tensor]] = defaultdict(list)
    in_encoder = set() if model.encoder is None else set(model.encoder.modules())
    for module in model.modules():
        factor = getattr(module, "learning_rate_factor", 1.0) * (settings.encoder_rate if module in in_encoder else 1)
        by_factor[factor] += [parameter for parameter in module.parameters(recurse=False) if parameter.requires_grad]
    groups = [
        {"params": own, "lr": settings.learning_rate * factor, "factor": factor}
        for factor, own in by_factor.items()
        if own
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
