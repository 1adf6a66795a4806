"""Straight lines of the value, through a cosine or a softmax, weighing one vector each: AutoDis and periodic."""

from torch import Tensor

from encoders.ops import kernels
from encoders.ops.kernels import ops, plain

MAX_FUSED_SIZE = 64  # of the bases and of a vector; more would not fit a GPU's registers


def mix_bases(x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, vectors: Tensor, waves: bool) -> Tensor:
    """(batch, fields, dim), from `vectors` of (fields, bases, dim).

    A basis scores `x * slope + offset`, with the slope `above` or `below` by the sign of x; each is (fields, bases).
    """
    if kernels.on_gpu(x) and kernels.can_fuse(x, vectors) and max(vectors.shape[1:]) <= MAX_FUSED_SIZE:
        return ops.basis(x, above, below, offsets, vectors, waves)
    return plain.project(plain.basis_weights(x, above, below, offsets, waves), vectors)
