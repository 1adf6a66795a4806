"""A plain network, alone or beside first- and second-order terms."""

from torch import Tensor

from encoders.options import Share
from encoders.parameters import zero_parameter
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import HIDDEN, Hidden, Mlp
from training.model.field_axes import Axes, FieldKeys


def pair_products(vectors: Tensor) -> Tensor:
    """Sum the element-wise products of all pairs of fields, to (batch, dim), in time linear in the fields."""
    return (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)) / 2


class Dnn(Backbone):
    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.mlp = Mlp(shape.flat, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.flat]]}


class WideDeep(Dnn):
    first_order = True


class DeepFm(WideDeep):
    """Adds the sum of all pairs' dot products, times a learnt gain that starts at zero.

    With `published`, the gain is fixed at 1, as in the paper. That suits vectors that start near zero, but with other
    encoders the sum starts at up to hundreds of logits.
    """

    def __init__(
        self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0, published: bool = False
    ) -> None:
        super().__init__(shape, hidden=hidden, dropout=dropout)
        self.pair_gain = 1.0 if published else zero_parameter(shape.outputs)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(vectors) + self.pair_gain * pair_products(vectors).sum(dim=1, keepdim=True)


class Nfm(Backbone):
    """A plain network over the summed products of all pairs."""

    first_order = True

    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.mlp = Mlp(shape.dim, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(pair_products(vectors))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {}  # no weight belongs to one field
