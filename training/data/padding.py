"""Give every batch one shape, and keep the rows that fill it up out of all statistics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from encoders.base import NumericEncoder
from fieldwise.shards.table import RowLayout
from training.model.click_model import ClickModel

PADDING_WEIGHT = -1.0  # no real row has it, so a batch says by itself which rows are padding


class Batch:
    """Packed rows in one tensor that keeps its shape and its address, as a replayed graph needs."""

    def __init__(self, rows: int, layout: RowLayout, device: torch.device) -> None:
        self.layout = layout
        padding_row = torch.zeros(layout.words)
        padding_row[layout.WEIGHT] = PADDING_WEIGHT
        self._padding_row = padding_row.view(torch.int32).to(device)
        self.words = self._padding_row.repeat(rows, 1)

    def __len__(self) -> int:
        return len(self.words)

    def load(self, words: Tensor) -> None:
        """Take these rows, and pad them."""
        self.words[: len(words)] = words
        if len(words) < len(self):
            self.words[len(words) :] = self._padding_row

    @property
    def blocks(self) -> dict[str, Tensor]:
        return {"inputs": self.inputs, "ids": self.ids}

    def block(self, name: str) -> Tensor:
        return getattr(self, name)

    @property
    def inputs(self) -> Tensor:
        return self._floats[:, self.layout.inputs].contiguous()

    @property
    def ids(self) -> Tensor:
        return self.words[:, self.layout.ids]

    @property
    def labels(self) -> Tensor:
        return self._floats[:, self.layout.LABEL]

    @property
    def weights(self) -> Tensor:
        """Zero for padding."""
        return self._floats[:, self.layout.WEIGHT].clamp(min=0)

    @property
    def is_real(self) -> Tensor:
        return self._floats[:, self.layout.WEIGHT] >= 0

    @property
    def _floats(self) -> Tensor:
        return self.words.view(torch.float32)


@contextmanager
def ignoring_padding(model: ClickModel, is_real: Tensor) -> Iterator[None]:
    """Within this block, encoders and batch norms know which rows of a forward pass are real."""
    encoders = [module for module in model.modules() if isinstance(module, NumericEncoder)]
    for encoder in encoders:
        encoder.is_real = is_real
    try:
        with _BatchNormOfRealRows(is_real) if model.has_own_parts else nullcontext():  # no built-in part has one
            yield
    finally:
        for encoder in encoders:
            encoder.is_real = None


class _BatchNormOfRealRows(TorchFunctionMode):
    def __init__(self, is_real: Tensor) -> None:
        super().__init__()
        self._is_real = is_real

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # `batch_norm` passes its first three arguments by position, and the rest by name.
        options = dict(kwargs or {})
        if function is functional.batch_norm and options["training"] and len(args[0]) % len(self._is_real) == 0:
            del options["training"]
            return self._normalise(*args, **options)
        return function(*args, **options)

    def _normalise(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
    ) -> Tensor:
        channels_last = x.movedim(1, -1)
        by_row = channels_last.reshape(len(self._is_real), -1, x.shape[1]).float()
        is_real = self._is_real[:, None, None]
        count = self._is_real.sum() * by_row.shape[1]
        mean = torch.where(is_real, by_row, 0).sum(dim=(0, 1)) / count.clamp(min=1)
        centred = torch.where(is_real, by_row - mean, 0)
        squares = centred.square().sum(dim=(0, 1))
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                share = momentum * (count > 1)
                running_mean.lerp_(mean, share)
                running_var.lerp_(squares / (count - 1).clamp(min=1), share)

        normalised = centred * (squares / count.clamp(min=1) + eps).rsqrt()
        if weight is not None:
            normalised = normalised * weight
        if bias is not None:
            normalised = normalised + bias
        return normalised.reshape(channels_last.shape).movedim(-1, 1).to(x.dtype).contiguous()
