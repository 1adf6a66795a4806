"""AutoInt: self-attention across the fields, beside a plain network."""

from torch import Tensor, nn

from encoders.base import Share, linear
from fieldwise.errors import InputError
from training.model.backbones.base import HIDDEN, Backbone, FieldShape, Hidden, Layers, Mlp, Width
from training.model.field_axes import Axes, FieldKeys, widened


class FieldAttention(nn.Module):
    def __init__(self, inputs: int, width: int, heads: int, normalise: bool) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5 if normalise else 1.0
        self.query, self.key, self.value = (linear(inputs, width, bias=False) for _ in range(3))
        self.residual = nn.Identity() if inputs == width else linear(inputs, width, bias=False)
        self.norm = nn.LayerNorm(width) if normalise else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            layer(x).unflatten(2, (self.heads, layer.out_features // self.heads)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=self.scale)
        return self.norm(attended.transpose(1, 2).flatten(2) + self.residual(x)).relu()


class AutoInt(Backbone):
    """`normalise` is the scaling of the scores and the layer norm, which the benchmark has on and FuxiCTR off."""

    def __init__(
        self,
        shape: FieldShape,
        *,
        layers: Layers = 2,
        heads: Layers = 2,
        width: Width = 16,
        normalise: bool = True,
        hidden: Hidden = HIDDEN,
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"`autoint` splits its `width` of {width} among {heads} `heads`. Make it a multiple.")
        inputs = [shape.dim] + [width] * (layers - 1)
        self.attention = nn.Sequential(*(FieldAttention(size, width, heads, normalise) for size in inputs))
        self.head = linear(shape.fields * width, 1)
        self.mlp = Mlp(shape.flat, hidden, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.head(self.attention(vectors).flatten(1))[:, 0] + self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        attended = widened(keys.fields, self.head.in_features // len(keys.fields))
        return {"head.weight": [[], [attended]], "mlp.layers.0.weight": [[], [keys.flat]]}
