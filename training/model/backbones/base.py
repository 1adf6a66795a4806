"""What a backbone takes, returns and declares."""

from dataclasses import dataclass

from torch import Tensor, nn

from fieldwise.errors import InputError
from training.model.field_axes import Axes, FieldKeys, cannot_change_fields


@dataclass(frozen=True)
class FieldShape:
    """The sizes that a backbone is built for.

    Its input is (batch, fields, dim): the numeric fields, then the categorical ones, and then any further ones.
    """

    numeric: int
    categorical: int
    dim: int
    outputs: int = 1  # the features that the tasks' heads need, in all; a binary task needs one
    further: int = 0  # the fields of all other kinds

    @property
    def fields(self) -> int:
        return self.numeric + self.categorical + self.further

    @property
    def flat(self) -> int:
        return self.fields * self.dim

    @property
    def pairs(self) -> int:
        return self.fields * (self.fields - 1) // 2


class Backbone(nn.Module):
    """Maps the fields' vectors, (batch, fields, dim), to features for the tasks' heads, (batch, outputs).

    An ensemble returns (batch, members, outputs). The constructor takes a `FieldShape`, and then the config's options
    as annotated keyword arguments.
    """

    first_order: bool = False  # whether the model adds a logistic regression over the fields to each task's logit

    def field_axes(self, keys: FieldKeys) -> Axes:
        """Say where the fields lie in the weights, so that a warm start can follow added and retired fields."""
        raise cannot_change_fields(f"{type(self).__name__} has no `field_axes`")


class PlainBackbone(Backbone):
    """Gives a user's plain `nn.Module` the declarations of a `Backbone`.

    A model holds the module itself and never this adapter, which would change the names of the stored weights.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.first_order = bool(getattr(module, "first_order", False))

    def field_axes(self, keys: FieldKeys) -> Axes:
        declared = getattr(self.module, "field_axes", None)
        if not callable(declared):
            raise cannot_change_fields(f"{type(self.module).__name__} has no `field_axes`")
        return declared(keys)


def as_backbone(module: nn.Module) -> Backbone:
    return module if isinstance(module, Backbone) else PlainBackbone(module)


def features_by_member(result: Tensor, outputs: int) -> Tensor:
    """View what a backbone returned as (batch, members, outputs).

    With one output, the last axis may be left out: a user's backbone returns logits, (batch,) or (batch, members).
    """
    if outputs == 1 and result.ndim == 1:
        return result[:, None, None]
    if outputs == 1 and result.ndim == 2:
        return result[:, :, None]
    if result.ndim == 2 and result.shape[1] == outputs:
        return result[:, None, :]
    if result.ndim == 3 and result.shape[2] == outputs:
        return result
    raise InputError(
        f"The backbone returned the shape {tuple(result.shape)}, but the model needs (batch, {outputs}) or "
        f"(batch, members, {outputs}). Size its last layer by `shape.outputs`."
    )
