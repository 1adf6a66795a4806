"""The base class of numeric encoders, which handles scaling, missing values and mixed precision."""

import torch
from torch import Tensor

from encoders.interface import Encoder
from encoders.parameters import normal_parameter
from encoders.scaling import Scaling, ScalingName, Scalings
from fieldwise.stats.statistics import Statistics


class NumericEncoder(Encoder):
    """Maps the output of `Statistics.transform`, (batch, fields), to one vector a field, (batch, fields, dim).

    A subclass implements `encode`, which never sees a missing value. A missing value is encoded as the field's centre,
    and a learnt vector is added. The value of a field that was constant or empty in training is ignored.
    """

    default_scaling: ScalingName = "zscore"  # for the fields that a per-field `scaling` does not name
    varies: Tensor  # (fields,): whether the train rows held two or more different values
    seen: Tensor  # (fields,): whether the train rows held any value

    def __init__(self, stats: Statistics, dim: int, scaling: Scalings = "zscore") -> None:
        super().__init__(width=stats.width, outputs=stats.width)
        fields = stats.numeric.values()
        self.scaling = Scaling(stats, scaling, self.default_scaling)
        self.register_buffer("varies", torch.tensor([field.varies for field in fields]))
        self.register_buffer("seen", torch.tensor([field.count > 0 for field in fields]))
        # With no missing value to learn from, these vectors would cost a pass over the output and stay zero.
        has_missing_values = any(field.summary.missing for field in fields)
        self.missing = normal_parameter(stats.width, dim) if has_missing_values else None

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        if x.ndim != 2 or x.shape[1] != self.width:
            raise ValueError(f"Expected inputs of shape (batch, {self.width}), but got {tuple(x.shape)}.")
        is_missing = x.isnan()
        x = self.filled(x)
        if self.training:
            with torch.no_grad():
                self.observe(x, is_missing)
        device = x.device.type
        if not torch.is_autocast_enabled(device):
            return self.embed(x, is_missing, context, x.dtype)
        # Under autocast, only the output has the lower precision. Values, edges and tables stay float32.
        with torch.autocast(device, enabled=False):
            return self.embed(x, is_missing, context, torch.get_autocast_dtype(device))

    def encode(self, x: Tensor) -> Tensor:
        """The vectors of values that are all present. `x` is centred but not scaled; `self.scaling(x)` scales it."""
        raise NotImplementedError

    def encode_in_context(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Override this rather than `encode` to use the categorical fields' vectors."""
        return self.encode(x)

    def observe(self, x: Tensor, is_missing: Tensor) -> None:
        """Update any running state with a training batch, before it is encoded."""

    def filled(self, x: Tensor) -> Tensor:
        """`x` with the centre, which is 0, wherever a value is missing or ignored."""
        return torch.where(self.varies & ~x.isnan(), x, 0)

    def embed(self, x: Tensor, is_missing: Tensor, context: Tensor | None, dtype: torch.dtype) -> Tensor:
        """The final vectors. Override this where missing values and `dtype` can be handled in the same pass."""
        encoded = self.encode_in_context(x, context)
        return self.with_missing(encoded, is_missing).to(dtype)

    def with_missing(self, encoded: Tensor, is_missing: Tensor) -> Tensor:
        if self.missing is None:
            return encoded
        return self.add_missing(encoded, (is_missing & self.seen).to(encoded.dtype))

    def add_missing(self, encoded: Tensor, missing_mask: Tensor) -> Tensor:
        """Add each field's learnt vector where `missing_mask`, (batch, fields), is 1."""
        assert self.missing is not None
        return torch.addcmul(encoded, missing_mask[..., None], self.missing)
