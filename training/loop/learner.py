"""One gradient step, and the state that it changes: weights, their moving average, and the optimiser.

The step is the same code on a CPU and on a GPU, compiled or not. It keeps to the rules of `training.loop.graphs`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from encoders.mixed import parts_of
from encoders.running import RunningQuantiles
from fieldwise.config.settings import TrainSettings
from fieldwise.shards.table import RowLayout
from training.data.padding import Batch, ignoring_padding
from training.engines import Engine
from training.loop.graphs import Compiled, Replayed, Work
from training.loop.id_gradients import IdGradients
from training.loop.id_table import IdTableOptimizer
from training.loop.optimizer import DenseOptimizer
from training.loop.recipe import choose_runtime
from training.model.click_model import ClickModel


class Learner:
    def __init__(
        self,
        model: ClickModel,
        settings: TrainSettings,
        engine: Engine,
        layout: RowLayout,
        rank_rows: int,
        average: float = 0.0,
        is_trained: bool = False,
    ) -> None:
        """Every batch is padded to `rank_rows`. `average` is how much of the moving average each step keeps."""
        device = engine.device
        self.model, self.settings, self.engine = model.to(device), settings, engine
        self.runtime = choose_runtime(settings, engine, rank_rows, model.has_own_parts)
        self._average, self._is_trained = average, is_trained
        engine.broadcast(dict(model.named_parameters()))

        self._table: IdTableOptimizer | None = None
        self._id_gradients: IdGradients | None = None
        if model.embeddings is not None:
            self._table = IdTableOptimizer(model.embeddings.requires_grad_(False), settings.weight_decay)
            self._id_gradients = IdGradients(model.id_counts, model.embeddings.shape[1], rank_rows, engine.size, device)
        self._dense = DenseOptimizer(model, settings)
        self._penalised: list[Any] = [module for module in model.modules() if hasattr(module, "penalty")]
        self._running = _take_over_running_encoders(model, layout, engine)

        self._batch = Batch(rank_rows, layout, device)
        self._joined_batch = self._batch
        if self._running and engine.size > 1:
            self._joined_batch = Batch(rank_rows * engine.size, layout, device)
        # The dense weights' gradients, and then the small vocabularies'. It is summed over the ranks, and not clipped.
        dense_ids = self._id_gradients.dense_size if self._id_gradients else 0
        self.gradient = torch.zeros(self._dense.size + dense_ids, device=device)
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._rate = torch.full((), settings.learning_rate, device=device)
        self._total_weight = torch.ones((), device=device)
        # Not a scalar: compiled by torch 2.11, a float64 scalar on a CPU loses what is added to it.
        self._loss = torch.zeros(1, dtype=torch.float64, device=device)

        self._stages = self._make_stages()

    def _make_stages(self) -> list[Work]:
        """One graph, unless there is an exchange. No graph can hold that: Horovod's runs in a thread of its own."""
        if self.engine.size == 1:
            return [self._as_graph(self._differentiate_and_update)]
        stages = [self._as_graph(self._differentiate), self._exchange_gradients, self._as_graph(self._update)]
        return [self._exchange_rows, *stages] if self._running else stages

    def _as_graph(self, work: Work) -> Work:
        if self.runtime.compiled:
            work = Compiled(work, self.engine.local_size)
        return Replayed(work, self.engine.device) if self.runtime.replayed else work

    def step(self, words: Tensor, total_weight: float) -> None:
        """Learn from this rank's packed rows of a batch whose loss is divided by `total_weight`."""
        self._batch.load(words)
        self._total_weight.fill_(total_weight)
        for stage in self._stages:
            stage()
        for encoder, _ in self._running:
            encoder.finish_batch()

    def _differentiate_and_update(self) -> None:
        self._differentiate()
        self._update()

    def _differentiate(self) -> None:
        """This rank's part of the gradient of the mean loss over all ranks' rows."""
        for encoder, columns in self._running:
            encoder.learn_from(self._joined_batch.inputs.index_select(1, columns), self._joined_batch.is_real)
        trained: list[Tensor] = [*self._dense.weights]
        rows, looked_up = self.model.table_rows(self._batch.ids), None
        if self._table:
            looked_up = nn.functional.embedding(rows, self._table.weights).requires_grad_()
            trained.append(looked_up)

        with _buffers_kept_in_place(self.model) if self.runtime.compiled else nullcontext():
            objective = self._objective(looked_up)
            gradients = list(torch.autograd.grad(objective, trained, materialize_grads=True))
        if self._id_gradients:
            gradients[-1] = self._id_gradients.split(rows, gradients[-1])
        torch.cat([gradient.flatten().float() for gradient in gradients], out=self.gradient)

    def _objective(self, looked_up: Tensor | None) -> Tensor:
        batch, use_bfloat16 = self._batch, self.runtime.precision == "bfloat16"
        with (
            torch.autocast(self.engine.device.type, torch.bfloat16, use_bfloat16, cache_enabled=False),
            ignoring_padding(self.model, batch.is_real),
        ):
            logits = self.model(batch.inputs, batch.ids, looked_up)
        labels = batch.labels[:, None].expand_as(logits)
        row_losses = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(dim=1)
        loss = (row_losses * batch.weights).sum()
        self._loss += loss.detach()

        objective = loss / self._total_weight
        for module in self._penalised:
            if module.penalty is not None:
                objective = objective + module.penalty / self.engine.size
                module.penalty = None
        return objective

    def _exchange_rows(self) -> None:
        self.engine.start_gather("rows", self._batch.words, self._joined_batch.words)()

    def _exchange_gradients(self) -> None:
        """Both exchanges start before either is awaited, so that they share one of Horovod's cycles."""
        waits = [self.engine.start_sum("gradient", self.gradient)]
        if self._id_gradients and len(self._id_gradients.sent):
            waits.append(self.engine.start_gather("lookups", self._id_gradients.sent, self._id_gradients.received))
        for wait in waits:
            wait()

    @torch.no_grad()
    def _update(self) -> None:
        self._steps += 1
        steps, rate = self._steps.double(), self._rate.double()
        decay = torch.full_like(steps, self._average)
        if not self._is_trained:  # the average forgets quickly at first, or it would hold on to a random start
            decay = torch.minimum(decay, steps / (steps + 9))

        dense = self.gradient[: self._dense.size]
        table = self._id_gradients.join(self.gradient[self._dense.size :]) if self._id_gradients else None
        squared_norm = torch.linalg.vector_norm(dense).square() + (table.squared_norm if table else 0)
        clipping = (self.settings.clip / (squared_norm.sqrt() + 1e-6)).clamp(max=1)
        self._dense.step(dense * clipping, steps, rate, decay)
        if self._table and table:
            self._table.step(table.rows, table.values * clipping, steps, rate, decay)

    def take_loss(self) -> float:
        """The summed loss of all ranks since the last call. This waits for the GPU."""
        total = float(self.engine.sum(self._loss))
        self._loss.zero_()
        return total

    @property
    def steps(self) -> int:
        return int(self._steps)

    def scale_learning_rate(self, factor: float) -> None:
        self._rate.fill_(self.settings.learning_rate * factor)

    def synchronize(self) -> None:
        """Leave nothing pending and nothing that differs between ranks, so that rank 0's state stands for all."""
        for name, buffer in self.model.named_buffers():
            if name.endswith((".running_mean", ".running_var")):  # each rank's batch norm has seen other rows
                buffer.copy_(self.engine.sum(buffer) / self.engine.size)
        if self._table:
            self._table.catch_up()

    @contextmanager
    def averaged(self) -> Iterator[ClickModel]:
        """The model with its averaged weights, set for evaluation."""
        self.synchronize()
        self._swap()
        try:
            yield self.model.eval()
        finally:
            self._swap()
            self.model.train()

    @torch.no_grad()
    def _swap(self) -> None:
        pairs: list[tuple[Tensor, Tensor]] = list(zip(self._dense.weights, self._dense.averages, strict=True))
        if self._table:
            pairs.append((self._table.weights, self._table.average))
        for weight, average in pairs:
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def _optimizer_state(self) -> dict[str, Tensor]:
        state = {"steps": self._steps, **self._dense.state()}
        if self._table:
            state |= prefixed("table", {"average": self._table.average, "squares": self._table.squares})
        return state

    def state(self) -> dict[str, Tensor]:
        """Whole only after `synchronize`."""
        return self._optimizer_state() | prefixed("model", self.model.state_dict())

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._optimizer_state().items():
            if name in state:  # format 1 has no moments for a weight that never had a gradient
                tensor.copy_(state[name])
        self.model.load_state_dict(section("model", state))


def _take_over_running_encoders(
    model: ClickModel, layout: RowLayout, engine: Engine
) -> list[tuple[RunningQuantiles, Tensor]]:
    """The encoders that the step itself feeds with all ranks' rows, each with the columns of its fields."""
    for module in model.modules():
        if isinstance(module, RunningQuantiles):
            module.gather = engine.gather  # for one within a user's own encoder, whose inputs only that knows
    fed = []
    for encoder, columns in parts_of(model.encoder, layout.numeric):
        if isinstance(encoder, RunningQuantiles) and encoder.running:
            encoder.is_fed = True
            fed.append((encoder, torch.tensor(columns).to(engine.device)))
    return fed


@contextmanager
def _buffers_kept_in_place(model: nn.Module) -> Iterator[None]:
    """A user's part may assign a new tensor to a buffer. A graph would go on reading the old one."""
    buffers = [(module, *named) for module in model.modules() for named in module.named_buffers(recurse=False)]
    yield
    for module, name, buffer in buffers:
        if getattr(module, name) is not buffer:
            buffer.copy_(getattr(module, name).detach())
            setattr(module, name, buffer)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }
