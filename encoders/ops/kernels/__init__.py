"""The operations that encoders spend their time in.

`plain` defines each in torch, and is what gets exported. `operators` registers the fused forms with torch: Numba loops
from `cpu`, and Triton kernels from `gpu_lookup` and `gpu_basis`.
"""

import torch
from torch import Tensor

from encoders.ops.kernels.caches import prepare_caches

prepare_caches()  # before any compiler is imported, since each then opens its cache

# How many bin widths a line is followed past the train range, so that a wild value still gives a finite score.
EXTRAPOLATION_LIMIT = 1e4
MIN_WIDTH = 1e-30


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def can_fuse(*tensors: Tensor) -> bool:
    """Whether a fused kernel takes these tensors. An exported graph must run without Fieldwise, so it has none."""
    first = tensors[0]
    supported: tuple[torch.dtype, ...] = ()
    if on_gpu(first):
        supported = (torch.float32,)
    elif first.is_cpu:
        supported = (torch.float32, torch.float64)
    # Under `torch.compile`, torch 2.11 also claims to be exporting.
    is_exported = (torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()) or torch.jit.is_tracing()
    return not is_exported and first.dtype in supported and all(tensor.dtype == first.dtype for tensor in tensors)
