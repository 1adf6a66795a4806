"""One gradient step, and the state that it changes: the weights, their moving average, and the optimisers.

The step is the same code on a CPU and on a GPU, compiled or not. It keeps to the rules of `training.loop.graphs`: it
changes tensors of fixed shape in place, and never reads a value on the host.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from encoders.interface import encoders_in
from encoders.mixed import encoder_parts
from encoders.running import RunningQuantiles
from fieldwise.config.settings import TrainSettings
from fieldwise.data.blocks import IDS, INPUTS
from fieldwise.shards.layout import RowLayout
from training.data.padding import Batch
from training.data.real_rows import ignoring_padding
from training.engines import Engine
from training.loop.graphs import Compiled, Replayed, Work
from training.loop.id_gradients import IdGradients
from training.loop.id_table import IdTableOptimizer
from training.loop.optimizer import DenseOptimizer
from training.loop.recipe import choose_runtime
from training.model.click_model import ClickModel
from training.model.tensors import with_prefix, without_prefix

# From a random start, step n keeps at most n / (n + 9) of the moving average, so that the start is soon forgotten.
AVERAGE_WARMUP_STEPS = 9
CLIP_EPSILON = 1e-6


class FedEncoder(NamedTuple):
    """An encoder with running quantiles, which the step feeds with the rows of all ranks."""

    encoder: RunningQuantiles
    columns: Tensor  # of its fields, in the numeric block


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
        """Move `model` to the engine's device, and give every rank the weights of rank 0.

        Every batch is padded to `rank_rows`. `average` is the share of the moving average that each step keeps.
        `is_trained` says that no weight is at a random start.
        """
        device = engine.device
        self.model = model.to(device)
        self.settings = settings
        self.engine = engine
        self.runtime = choose_runtime(settings, engine, rank_rows, model.has_user_parts)
        self._average = average
        self._is_trained = is_trained
        engine.broadcast(dict(model.named_parameters()))

        # The id table has an optimiser of its own, which touches only the rows that were looked up.
        self._table: IdTableOptimizer | None = None
        self._id_gradients: IdGradients | None = None
        if model.embeddings is not None:
            self._table = IdTableOptimizer(model.embeddings.requires_grad_(False), settings.weight_decay)
            self._id_gradients = IdGradients(model.id_counts, model.embeddings.shape[1], rank_rows, engine.size, device)
        self._dense = DenseOptimizer(model, settings)
        self._encoders = encoders_in(model)
        self._fed_encoders = _connect_running_encoders(model, layout, engine)

        self._batch = Batch(rank_rows, layout, device)
        self._all_ranks_batch = self._batch
        if self._fed_encoders and engine.size > 1:
            self._all_ranks_batch = Batch(rank_rows * engine.size, layout, device)

        # The dense weights' gradients, and then the small vocabularies'. It is summed over the ranks, and not clipped.
        small_vocabularies_size = self._id_gradients.dense_size if self._id_gradients else 0
        self.gradient = torch.zeros(self._dense.size + small_vocabularies_size, device=device)
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._rate = torch.full((), settings.learning_rate, device=device)
        self._total_weight = torch.ones((), device=device)
        # This is not a scalar, because under torch 2.11's compiler a float64 scalar on a CPU loses what is added to it.
        self._loss = torch.zeros(1, dtype=torch.float64, device=device)

        self._phases = self._make_phases()

    def _make_phases(self) -> list[Work]:
        """Make the step one graph, or with several ranks two graphs around the exchange.

        No graph can hold the exchange, because Horovod runs it in a thread of its own.
        """
        if self.engine.size == 1:
            return [self._as_graph(self._differentiate_and_update)]
        phases = [self._as_graph(self._differentiate), self._exchange_gradients, self._as_graph(self._update)]
        if self._fed_encoders:
            phases.insert(0, self._exchange_rows)
        return phases

    def _as_graph(self, work: Work) -> Work:
        if self.runtime.compiled:
            work = Compiled(work, self.engine.local_size)
        if self.runtime.replayed:
            work = Replayed(work, self.engine.device)
        return work

    def step(self, words: Tensor, total_weight: float) -> None:
        """Learn from this rank's packed rows of a batch. The loss of all ranks is divided by `total_weight`."""
        self._batch.load(words)
        self._total_weight.fill_(total_weight)
        for phase in self._phases:
            phase()
        for fed in self._fed_encoders:
            fed.encoder.finish_batch()

    def _differentiate_and_update(self) -> None:
        self._differentiate()
        self._update()

    def _differentiate(self) -> None:
        """Write this rank's part of the gradient of the mean loss into `gradient`."""
        for encoder, columns in self._fed_encoders:
            inputs = self._all_ranks_batch.block(INPUTS).index_select(1, columns)
            encoder.learn_from(inputs, self._all_ranks_batch.is_real)

        # The gradient is taken for the looked-up vectors, because one for the whole id table would be mostly zeros.
        variables: list[Tensor] = list(self._dense.weights)
        table_rows = self.model.table_rows(self._batch.block(IDS))
        looked_up = None
        if self._table:
            looked_up = nn.functional.embedding(table_rows, self._table.weights).requires_grad_()
            variables.append(looked_up)

        with _buffers_kept_in_place(self.model) if self.runtime.compiled else nullcontext():
            objective = self._objective(looked_up)
            gradients = list(torch.autograd.grad(objective, variables, materialize_grads=True))
        if self._id_gradients:
            looked_up_gradient = gradients.pop()
            gradients.append(self._id_gradients.split(table_rows, looked_up_gradient))
        torch.cat([gradient.flatten().float() for gradient in gradients], out=self.gradient)

    def _objective(self, looked_up: Tensor | None) -> Tensor:
        """Return this rank's part of the mean loss, plus its part of the encoders' penalties."""
        batch = self._batch
        use_bfloat16 = self.runtime.precision == "bfloat16"
        with (
            torch.autocast(self.engine.device.type, torch.bfloat16, enabled=use_bfloat16, cache_enabled=False),
            ignoring_padding(self.model, batch.is_real),
        ):
            output = self.model(batch.blocks, looked_up)
        loss = (self.model.row_losses(output, batch.task_labels) * batch.weights).sum()
        self._loss += loss.detach()

        objective = loss / self._total_weight
        for encoder in self._encoders:
            penalty = encoder.take_penalty()
            if penalty is not None:
                objective = objective + penalty / self.engine.size
        return objective

    def _exchange_rows(self) -> None:
        wait = self.engine.start_gather("rows", self._batch.words, self._all_ranks_batch.words)
        wait()

    def _exchange_gradients(self) -> None:
        """Start both exchanges before waiting for either, so that they share one of Horovod's cycles."""
        waits = [self.engine.start_sum("gradient", self.gradient)]
        if self._id_gradients and len(self._id_gradients.sent):
            waits.append(self.engine.start_gather("lookups", self._id_gradients.sent, self._id_gradients.received))
        for wait in waits:
            wait()

    @torch.no_grad()
    def _update(self) -> None:
        """Clip the summed gradient, and update the weights and their moving average."""
        self._steps += 1
        steps = self._steps.double()
        rate = self._rate.double()
        average_decay = torch.full_like(steps, self._average)
        if not self._is_trained:
            average_decay = torch.minimum(average_decay, steps / (steps + AVERAGE_WARMUP_STEPS))

        dense_gradient = self.gradient[: self._dense.size]
        squared_norm = torch.linalg.vector_norm(dense_gradient).square()
        table_gradient = None
        if self._id_gradients:
            table_gradient = self._id_gradients.join(self.gradient[self._dense.size :])
            squared_norm = squared_norm + table_gradient.squared_norm
        clip_factor = (self.settings.clip / (squared_norm.sqrt() + CLIP_EPSILON)).clamp(max=1)

        self._dense.step(dense_gradient * clip_factor, steps, rate, average_decay)
        if self._table and table_gradient:
            self._table.step(table_gradient.rows, table_gradient.values * clip_factor, steps, rate, average_decay)

    def take_loss(self) -> float:
        """Return the summed loss of all ranks since the last call. This waits for the GPU."""
        total = float(self.engine.sum(self._loss))
        self._loss.zero_()
        return total

    @property
    def steps(self) -> int:
        return int(self._steps)

    def scale_learning_rate(self, factor: float) -> None:
        """Use `factor` times the learning rate of the settings."""
        self._rate.fill_(self.settings.learning_rate * factor)

    def synchronize(self) -> None:
        """Leave nothing pending and nothing that differs between ranks, so that rank 0's state stands for all."""
        for name, buffer in self.model.named_buffers():
            if name.endswith((".running_mean", ".running_var")):  # each rank's batch norm has seen different rows
                buffer.copy_(self.engine.sum(buffer) / self.engine.size)
        if self._table:
            self._table.catch_up()

    @contextmanager
    def averaged(self) -> Iterator[ClickModel]:
        """Within this block, the model has its averaged weights and is in evaluation mode."""
        self.synchronize()
        self._swap_weights_and_averages()
        try:
            yield self.model.eval()
        finally:
            self._swap_weights_and_averages()
            self.model.train()

    @torch.no_grad()
    def _swap_weights_and_averages(self) -> None:
        """Swap values and not tensors, because a recorded graph holds the tensors' addresses."""
        pairs: list[tuple[Tensor, Tensor]] = list(zip(self._dense.weights, self._dense.averages, strict=True))
        if self._table:
            pairs.append((self._table.weights, self._table.average))
        for weight, average in pairs:
            saved_weight = weight.clone()
            weight.copy_(average)
            average.copy_(saved_weight)

    def state(self) -> dict[str, Tensor]:
        """Return all that the steps have changed, by its name in a checkpoint. Call `synchronize` first."""
        return self._optimizer_state() | with_prefix("model", self.model.state_dict())

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._optimizer_state().items():
            if name in state:  # format 1 has no moments for a weight that never had a gradient
                tensor.copy_(state[name])
        self.model.load_state_dict(without_prefix("model", state))

    def _optimizer_state(self) -> dict[str, Tensor]:
        state = {"steps": self._steps, **self._dense.state()}
        if self._table:
            state["table/average"] = self._table.average
            state["table/squares"] = self._table.squares
        return state


def _connect_running_encoders(model: ClickModel, layout: RowLayout, engine: Engine) -> list[FedEncoder]:
    """Let running quantiles see the rows of all ranks, and return the encoders that the step must feed for that."""
    # An encoder within a user's encoder gathers rows by itself, because only the user's code knows its inputs.
    for encoder in encoders_in(model):
        if isinstance(encoder, RunningQuantiles):
            encoder.gather = engine.gather

    numeric_columns = layout.spans[INPUTS]
    fed_encoders = []
    for part in encoder_parts(model.encoder, width=numeric_columns.stop - numeric_columns.start):
        if isinstance(part.module, RunningQuantiles) and part.module.running:
            part.module.is_fed = True
            fed_encoders.append(FedEncoder(part.module, torch.tensor(part.columns).to(engine.device)))
    return fed_encoders


@contextmanager
def _buffers_kept_in_place(model: nn.Module) -> Iterator[None]:
    """Turn every assignment to a buffer within this block into a copy.

    A user's part may assign a new tensor to a buffer, and a recorded graph would go on reading the old one.
    """
    originals = [(module, dict(module.named_buffers(recurse=False))) for module in model.modules()]
    yield
    for module, buffers in originals:
        for name, original in buffers.items():
            current = module.get_buffer(name)
            if current is not original:
                original.copy_(current.detach())
                setattr(module, name, original)
