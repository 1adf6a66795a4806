"""How the Triton kernels share out their work, and how they are started."""

from typing import Any

import torch
import triton
from torch import Tensor

ROWS = 64  # the rows that a program takes at a time; one tensor-core tile
MIN_DOT = 16  # the least size of a side in `tl.dot`
PROGRAMS = 2048  # enough to fill the largest GPU several times


def capability(tensor: Tensor) -> tuple[int, int]:
    """The compute capability of the tensor's GPU. Triton's interpreter, which has none, stands in for an H100."""
    return torch.cuda.get_device_capability(tensor.device) if tensor.is_cuda else (9, 0)


def has_tf32(tensor: Tensor) -> bool:
    """Whether the GPU's tensor cores take float32. If not, `tl.dot` keeps its whole inner side in registers."""
    return capability(tensor) >= (8, 0)


def row_chunks(batch: int, programs_per_chunk: int) -> tuple[int, int]:
    """For a sum over the batch: into how many chunks it is split, and the rows of each.

    Each chunk has a partial sum of its own. Atomic adds would queue up on a field that is mostly one value, and would
    not give the same digits twice.
    """
    rows = ROWS * max(triton.cdiv(batch * programs_per_chunk, ROWS * PROGRAMS), 4)
    return triton.cdiv(batch, rows), rows


def dot_side(size: int) -> int:
    return max(triton.next_power_of_2(size), MIN_DOT)


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **constants: Any) -> None:
    if all(grid):
        with torch.cuda.device_of(first):  # Triton uses the current GPU, not the tensors'
            kernel[grid](first, *arguments, **constants)
