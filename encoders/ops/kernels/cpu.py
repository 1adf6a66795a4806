"""The lookup operations as Numba loops. Torch's argument backward pass sorts every index, which costs far more."""

import os
from typing import Any

import numpy as np
from numba import njit
from numba.core.config import reload_config
from numpy.typing import NDArray
from torch import Tensor

from encoders.ops.kernels import EXTRAPOLATION_LIMIT, MIN_WIDTH

reload_config()  # Numba read NUMBA_CACHE_DIR when it was imported
# For a module in an archive, Numba ignores that variable and insists on the home folder.
CAN_CACHE = os.path.isfile(__file__)

Array = NDArray[Any]
# A tuple's length is part of its type. Passing a size as one lets Numba unroll the short loops.
Size = tuple[int, ...]
UNROLLED_DIMS = (4, 8, 16)  # the defaults; each costs a compilation
TILE_ROWS = 32  # a search goes field by field within a tile of rows, so that one field's edges stay in the cache


def locate(x: Tensor, edges: Tensor, last: Tensor, extrapolate: bool, index: Tensor, progress: Tensor) -> None:
    _run(_locate, x, edges, last, index, progress, extrapolate)


def interpolate(x: Tensor, edges: Tensor, last: Tensor, heights: Tensor, out: Tensor) -> None:
    _run(_interpolate, x, edges, last, heights, out)


def sum_rows(table: Tensor, first: Tensor, weights: Tensor, out: Tensor) -> None:
    _run(_sum_rows, table, first, weights, out, *_sizes(table, weights))


def spread_rows(grad: Tensor, first: Tensor, weights: Tensor, table_grad: Tensor) -> None:
    _run(_spread_rows, grad.to(weights.dtype), first, weights, table_grad.zero_(), *_sizes(table_grad, weights))


def dot_rows(grad: Tensor, first: Tensor, table: Tensor, weights_grad: Tensor) -> None:
    _run(_dot_rows, grad.to(table.dtype), first, table, weights_grad)


def _run(loop: Any, *arguments: Any) -> None:
    arrays = [_as_array(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
    loop(*arrays)


def _as_array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def _sizes(table: Tensor, weights: Tensor) -> tuple[Size, Size]:
    """Two sizes as tuples of that length: the vector's, which is 0 unless it is unrolled, and the rows to sum."""
    dim = table.shape[2]
    unrolled_dim = dim if dim in UNROLLED_DIMS else 0
    span = len(weights) + 1
    return (0,) * unrolled_dim, (0,) * span


@njit(inline="always")
def _find_bin(value: Any, field_edges: Array, last_bin: int) -> Any:
    start = np.uint64(0)
    size = np.uint64(last_bin + 1)
    one = np.uint64(1)
    while size > one:  # without branches, which would mispredict half the time
        half = size >> one
        start += half * np.uint64(field_edges[start + half] < value)
        size -= half
    return start


@njit(cache=CAN_CACHE, nogil=True, error_model="numpy")
def _locate(x: Array, edges: Array, last: Array, index: Array, progress: Array, extrapolate: bool) -> None:
    float_type = x.dtype.type
    one = np.uint64(1)
    low = float_type(-EXTRAPOLATION_LIMIT if extrapolate else 0.0)
    high = float_type(EXTRAPOLATION_LIMIT if extrapolate else 1.0)
    for tile in range(0, x.shape[0], TILE_ROWS):
        for field in range(x.shape[1]):
            field_edges = edges[field]
            for row in range(tile, min(tile + TILE_ROWS, x.shape[0])):
                value = x[row, field]
                start = _find_bin(value, field_edges, last[field])
                width = max(field_edges[start + one] - field_edges[start], float_type(MIN_WIDTH))
                index[row, field] = start
                progress[row, field] = min(max((value - field_edges[start]) / width, low), high)


@njit(cache=CAN_CACHE, nogil=True, error_model="numpy")
def _interpolate(x: Array, edges: Array, last: Array, heights: Array, out: Array) -> None:
    for tile in range(0, x.shape[0], TILE_ROWS):
        for field in range(x.shape[1]):
            field_edges = edges[field]
            for row in range(tile, min(tile + TILE_ROWS, x.shape[0])):
                value = x[row, field]
                start = _find_bin(value, field_edges, last[field])
                end = start + np.uint64(1)
                low = np.float64(field_edges[start])
                width = max(field_edges[end] - low, MIN_WIDTH)
                share = min(max((value - low) / width, 0.0), 1.0)
                out[row, field] = heights[field, start] * (1 - share) + heights[field, end] * share


@njit(inline="always")
def _first_weight(weights: Array, row: int, field: int, span: Size) -> Any:
    weight = weights.dtype.type(1)
    for step in range(len(span) - 1):
        weight -= weights[step, row, field]
    return weight


@njit(cache=CAN_CACHE, nogil=True, fastmath={"contract"})
def _sum_rows(table: Array, first: Array, weights: Array, out: Array, dim: Size, span: Size) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            start = np.uint32(first[row, field])
            weight = _first_weight(weights, row, field, span)
            for component in range(len(dim) or out.shape[2]):
                total = weight * table[field, start, component]
                for step in range(1, len(span)):
                    total += weights[step - 1, row, field] * table[field, start + step, component]
                out[row, field, component] = total


@njit(cache=CAN_CACHE, nogil=True, fastmath={"contract"})
def _spread_rows(grad: Array, first: Array, weights: Array, table_grad: Array, dim: Size, span: Size) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            for step in range(len(span)):
                weight = weights[step - 1, row, field] if step else _first_weight(weights, row, field, span)
                target = np.uint32(first[row, field] + step)
                for component in range(len(dim) or grad.shape[2]):
                    table_grad[field, target, component] += weight * grad[row, field, component]


@njit(cache=CAN_CACHE, nogil=True, fastmath={"contract", "reassoc"})
def _dot_rows(grad: Array, first: Array, table: Array, weights_grad: Array) -> None:
    for row in range(first.shape[0]):
        for field in range(first.shape[1]):
            for step in range(len(weights_grad)):
                total = table.dtype.type(0)
                start = np.uint32(first[row, field])
                for component in range(grad.shape[2]):
                    rise = table[field, start + step + 1, component] - table[field, start, component]
                    total += rise * grad[row, field, component]
                weights_grad[step, row, field] = total
