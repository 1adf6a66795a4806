"""The operation behind AutoDis and the periodic encoders: a weighted sum of one vector for each basis."""

from torch import Tensor

from encoders.ops import kernels
from encoders.ops.kernels import operators, plain

MAX_FUSED_SIZE = 64  # of the bases and of a vector; more would not fit a GPU's registers


def mix_bases(x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, vectors: Tensor, waves: bool) -> Tensor:
    """Sum `vectors`, (fields, bases, dim), by each value's weights. The result is (batch, fields, dim).

    A basis has the score `x * slope + offset`, where the slope is `above` for x > 0 and otherwise `below`.
    With `waves`, the weights are the scores' cosines. Without, they are their softmax.
    """
    if kernels.on_gpu(x) and kernels.can_fuse(x, vectors) and max(vectors.shape[1:]) <= MAX_FUSED_SIZE:
        return operators.basis(x, above, below, offsets, vectors, waves)
    return plain.project(plain.basis_weights(x, above, below, offsets, waves), vectors)
