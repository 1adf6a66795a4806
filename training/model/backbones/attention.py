"""AutoInt: self-attention across the fields, beside a plain network."""

from torch import Tensor, nn

from encoders.options import Share
from encoders.parameters import linear_layer
from fieldwise.errors import InputError
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.layers import HIDDEN, Count, Hidden, Mlp, Width
from training.model.field_axes import Axes, FieldKeys, widened


class FieldAttention(nn.Module):
    """Multi-head self-attention with a residual, from (batch, fields, inputs) to (batch, fields, width)."""

    def __init__(self, inputs: int, width: int, heads: int, normalise: bool) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.scale = self.head_width**-0.5 if normalise else 1.0
        self.query = linear_layer(inputs, width, bias=False)
        self.key = linear_layer(inputs, width, bias=False)
        self.value = linear_layer(inputs, width, bias=False)
        self.residual = nn.Identity() if inputs == width else linear_layer(inputs, width, bias=False)
        self.norm = nn.LayerNorm(width) if normalise else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        query = self._by_head(self.query(x))
        key = self._by_head(self.key(x))
        value = self._by_head(self.value(x))
        attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=self.scale)
        joined = attended.transpose(1, 2).flatten(2)
        return self.norm(joined + self.residual(x)).relu()

    def _by_head(self, x: Tensor) -> Tensor:
        """View (batch, fields, width) as (batch, heads, fields, head_width)."""
        return x.unflatten(2, (self.heads, self.head_width)).transpose(1, 2)


class AutoInt(Backbone):
    """`normalise` scales the attention scores and adds a layer norm. NumEmbBench has both, FuxiCTR neither."""

    def __init__(
        self,
        shape: FieldShape,
        *,
        layers: Count = 2,
        heads: Count = 2,
        width: Width = 16,
        normalise: bool = True,
        hidden: Hidden = HIDDEN,
        dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"`autoint` splits its `width` of {width} among {heads} `heads`. Make it a multiple.")
        self.width = width
        input_sizes = [shape.dim] + [width] * (layers - 1)
        self.attention = nn.Sequential(*(FieldAttention(size, width, heads, normalise) for size in input_sizes))
        self.head = linear_layer(shape.fields * width, shape.outputs)
        self.mlp = Mlp(shape.flat, hidden, shape.outputs, dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.head(self.attention(vectors).flatten(1)) + self.mlp(vectors)

    def field_axes(self, keys: FieldKeys) -> Axes:
        return {
            "head.weight": [[], [widened(keys.fields, self.width)]],
            "mlp.layers.0.weight": [[], [keys.flat]],
        }
