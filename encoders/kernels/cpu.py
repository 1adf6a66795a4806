"""The lookup operations as Numba loops. Torch's own backward pass sorts every index, which costs far more."""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


def search(x: Tensor, edges: Tensor) -> Tensor:
    below = torch.empty(x.shape, dtype=torch.int64)
    _search(_array(x), _array(edges), below.numpy())
    return below


class WeightedRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, first: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, first, weights)
        out = table.new_empty(*first.shape, table.shape[2])
        _sum_rows(_array(table), _array(first), _array(weights), out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor | None]:
        table, first, weights = ctx.saved_tensors
        grad_array = _array(grad)
        table_grad, weights_grad = table.new_zeros(table.shape), None
        _spread_rows(grad_array, _array(first), _array(weights), table_grad.numpy())
        if ctx.needs_input_grad[2]:
            weights_grad = weights.new_empty(weights.shape)
            _dot_rows(_array(table), _array(first), grad_array, weights_grad.numpy())
        return table_grad, None, weights_grad


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


@njit(cache=True, nogil=True)
def _search(x: Array, edges: Array, below: Array) -> None:
    for row in range(x.shape[0]):
        for field in range(x.shape[1]):
            value, start, size = x[row, field], 0, edges.shape[1]
            while size > 1:  # without branches, which would mispredict half the time
                half = size >> 1
                start += half * (edges[field, np.uint64(start + half - 1)] < value)
                size -= half
            below[row, field] = start + (size > 0 and edges[field, start] < value)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _sum_rows(table: Array, first: Array, weights: Array, out: Array) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            start = first[row, field]
            for place in range(table.shape[2]):
                out[row, field, place] = weights[row, field, 0] * table[field, start, place]
            for step in range(1, weights.shape[2]):
                weight = weights[row, field, step]
                for place in range(table.shape[2]):
                    out[row, field, place] += weight * table[field, start + step, place]


@njit(cache=True, nogil=True, fastmath={"contract"})
def _spread_rows(grad: Array, first: Array, weights: Array, table_grad: Array) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            for step in range(weights.shape[2]):
                weight, target = weights[row, field, step], first[row, field] + step
                for place in range(grad.shape[2]):
                    table_grad[field, target, place] += weight * grad[row, field, place]


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _dot_rows(table: Array, first: Array, grad: Array, weights_grad: Array) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            for step in range(weights_grad.shape[2]):
                total, source = table.dtype.type(0), first[row, field] + step
                for place in range(grad.shape[2]):
                    total += table[field, source, place] * grad[row, field, place]
                weights_grad[row, field, step] = total
