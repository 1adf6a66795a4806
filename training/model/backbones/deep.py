"""A plain network, alone or beside first- and second-order terms."""

from torch import Tensor

from encoders.base import Share, zeros
from training.model.backbones.base import HIDDEN, Backbone, FieldShape, Hidden, Mlp
from training.model.field_axes import Axes, FieldKeys


def pair_products(vectors: Tensor) -> Tensor:
    """The sum of the element-wise products of all pairs of fields, (batch, dim), in time linear in the fields."""
    return (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)) / 2


class Dnn(Backbone):
    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.mlp = Mlp(shape.flat, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {"mlp.layers.0.weight": [[], [keys.flat]]}


class WideDeep(Dnn):
    first_order = True


class DeepFm(WideDeep):
    def __init__(
        self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0, published: bool = False
    ) -> None:
        super().__init__(shape, hidden=hidden, dropout=dropout)
        # The published sum suits vectors that start near zero. Over others it starts at up to hundreds of logits.
        self.pair_gain = 1.0 if published else zeros(1)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(vectors) + self.pair_gain * pair_products(vectors).sum(dim=1)


class Nfm(Backbone):
    first_order = True

    def __init__(self, shape: FieldShape, *, hidden: Hidden = HIDDEN, dropout: Share = 0.0) -> None:
        super().__init__()
        self.mlp = Mlp(shape.dim, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.mlp(pair_products(vectors))

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {}
