"""Keep the rows that pad a batch out of the statistics that a model gathers during its forward pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from encoders.interface import encoders_in
from training.model.click_model import ClickModel


@contextmanager
def ignoring_padding(model: ClickModel, is_real: Tensor) -> Iterator[None]:
    """Within this block, encoders and batch norms know which rows of a forward pass are real."""
    encoders = encoders_in(model)
    for encoder in encoders:
        encoder.is_real = is_real
    try:
        with ExitStack() as modes:
            if model.has_user_parts:  # only a user's encoder or backbone can have a batch norm
                modes.enter_context(_BatchNormOfRealRows(is_real))
            yield
    finally:
        for encoder in encoders:
            encoder.is_real = None


class _BatchNormOfRealRows(TorchFunctionMode):
    """Replaces each call of `functional.batch_norm` in training by one that leaves out the padding."""

    def __init__(self, is_real: Tensor) -> None:
        super().__init__()
        self._is_real = is_real

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # `batch_norm` passes its first three arguments by position, and the rest by name.
        options = dict(kwargs or {})
        if function is functional.batch_norm and options["training"] and self._spans_the_batch(args[0]):
            del options["training"]
            return self._normalise(*args, **options)
        return function(*args, **options)

    def _spans_the_batch(self, x: Tensor) -> bool:
        """The first axis may also be the rows and another axis flattened, such as (batch * fields)."""
        return len(x) % len(self._is_real) == 0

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
        """Padding is masked rather than dropped, because a compiled step needs fixed shapes."""
        channels_last = x.movedim(1, -1)
        channels = x.shape[1]
        by_row = channels_last.reshape(len(self._is_real), -1, channels).float()
        is_real = self._is_real[:, None, None]
        count = self._is_real.sum() * by_row.shape[1]  # of real values in each channel
        mean = torch.where(is_real, by_row, 0).sum(dim=(0, 1)) / count.clamp(min=1)
        centred = torch.where(is_real, by_row - mean, 0)
        sum_of_squares = centred.square().sum(dim=(0, 1))
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                update_rate = momentum * (count > 1)  # a single value has no variance, and changes nothing
                running_mean.lerp_(mean, update_rate)
                running_var.lerp_(sum_of_squares / (count - 1).clamp(min=1), update_rate)

        variance = sum_of_squares / count.clamp(min=1)
        normalised = centred * (variance + eps).rsqrt()
        if weight is not None:
            normalised = normalised * weight
        if bias is not None:
            normalised = normalised + bias
        return normalised.reshape(channels_last.shape).movedim(-1, 1).to(x.dtype).contiguous()
