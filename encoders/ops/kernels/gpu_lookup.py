"""The lookup operations as Triton kernels. A cell is the value of one field in one row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from encoders.ops.kernels import EXTRAPOLATION_LIMIT, MIN_WIDTH
from encoders.ops.kernels.gpu_launch import MIN_DOT, ROWS, has_tf32, launch, row_chunks

VALUES_PER_PROGRAM = 1024
CELLS_PER_SEARCH = 512
SUMS_PER_PROGRAM = 512
# The most columns, and the most sums, in a tile of `_spread_rows`. More would not fit shared memory or registers.
MAX_COLUMNS = 64
MAX_SUMS = 4096
_MIN_WIDTH = tl.constexpr(MIN_WIDTH)


def locate(x: Tensor, edges: Tensor, last: Tensor, extrapolate: bool, index: Tensor, progress: Tensor) -> None:
    low, high = (-EXTRAPOLATION_LIMIT, EXTRAPOLATION_LIMIT) if extrapolate else (0.0, 1.0)
    grid, constants = _search_launch(x, edges)
    launch(_locate, grid, x, edges, last, index, progress, x.numel(), *edges.shape, LOW=low, HIGH=high, **constants)


def interpolate(x: Tensor, edges: Tensor, last: Tensor, heights: Tensor, out: Tensor) -> None:
    grid, constants = _search_launch(x, edges)
    sizes = (x.numel(), *edges.shape)
    launch(_interpolate, grid, x, edges, last, heights, out, *sizes, **constants, enable_fp_fusion=False)


def sum_rows(table: Tensor, first: Tensor, weights: Tensor, out: Tensor) -> None:
    grid, constants = _cell_launch(first, table, weights)
    launch(_sum_rows, grid, table, first, weights, out, first.numel(), *table.shape[:2], **constants)


def dot_rows(grad: Tensor, first: Tensor, table: Tensor, weights_grad: Tensor) -> None:
    grid, constants = _cell_launch(first, table, weights_grad)
    sizes = (first.numel(), *table.shape[:2], *grad.stride())
    launch(_dot_rows, grid, grad, first, table, weights_grad, *sizes, **constants)


def spread_rows(grad: Tensor, first: Tensor, weights: Tensor, table_grad: Tensor) -> None:
    """Two launches: partial sums by chunk of rows, by first row and by step; then each table row's total."""
    batch, fields, dim = grad.shape
    span = len(weights) + 1
    starts = table_grad.shape[1] - span + 1
    steps = triton.next_power_of_2(span)
    components = min(triton.next_power_of_2(dim), 16, MAX_COLUMNS // steps)
    components = max(components, MIN_DOT // steps, 1)
    tile = 64 if starts <= 64 else min(128, MAX_SUMS // (steps * components))
    tiles = triton.cdiv(starts, tile) * triton.cdiv(dim, components)
    chunks, chunk_rows = row_chunks(batch, fields * tiles)
    partial = table_grad.new_empty(chunks, fields, starts, span, dim)

    pieces = _bfloat16_pieces(grad)
    launch(
        _spread_rows, (fields, chunks, tiles),
        grad, first, weights, partial, batch, fields, starts, chunk_rows, *grad.stride(),
        DIM=dim, SPAN=span, STEPS=steps, BLOCK_DIM=components, TILE=tile,
        ROWS=ROWS if pieces else MIN_DOT, PIECES=pieces,
    )  # fmt: skip
    grid = (triton.cdiv(table_grad.numel(), SUMS_PER_PROGRAM),)
    launch(_add_partials, grid, partial, table_grad, chunks, fields, starts, DIM=dim, SPAN=span, SUMS=SUMS_PER_PROGRAM)


def _bfloat16_pieces(grad: Tensor) -> int:
    """Into how many bfloat16 pieces `_add_selected` cuts each value. With 0, it multiplies in float32."""
    if not has_tf32(grad):
        return 0
    return 1 if grad.dtype == torch.bfloat16 else 3


def _search_launch(x: Tensor, edges: Tensor) -> tuple[tuple[int], dict[str, int]]:
    constants = {"LEVELS": (edges.shape[1] - 2).bit_length(), "CELLS": CELLS_PER_SEARCH}
    return (triton.cdiv(x.numel(), CELLS_PER_SEARCH),), constants


def _cell_launch(first: Tensor, table: Tensor, weights: Tensor) -> tuple[tuple[int], dict[str, int]]:
    components = triton.next_power_of_2(table.shape[2])
    cells = max(VALUES_PER_PROGRAM // components, 1)
    constants = {"DIM": table.shape[2], "FURTHER_ROWS": len(weights), "BLOCK_DIM": components, "CELLS": cells}
    return (triton.cdiv(first.numel(), cells),), constants


@triton.jit
def _find_bin(value, field_edges, last_bin, LEVELS: tl.constexpr):
    start = tl.zeros(value.shape, tl.int32)
    for level in tl.static_range(LEVELS):
        further = start + (1 << (LEVELS - 1 - level))
        edge = tl.load(field_edges + further, further <= last_bin, other=float("inf"))
        start = tl.where(edge < value, further, start)
    return start


@triton.jit
def _locate(
    x, edges, last, index, progress, cells, fields, edge_count,
    LOW: tl.constexpr, HIGH: tl.constexpr, LEVELS: tl.constexpr, CELLS: tl.constexpr,
):  # fmt: skip
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
    in_bounds = cell < cells
    field = (cell % fields).to(tl.int32)
    value = tl.load(x + cell, in_bounds, other=0.0)
    field_edges = edges + field * edge_count
    start = _find_bin(value, field_edges, tl.load(last + field), LEVELS)
    low = tl.load(field_edges + start)
    share = tl.div_rn(value - low, tl.maximum(tl.load(field_edges + start + 1) - low, _MIN_WIDTH))
    tl.store(index + cell, start, in_bounds)
    tl.store(progress + cell, tl.minimum(tl.maximum(share, LOW), HIGH), in_bounds)


@triton.jit
def _interpolate(x, edges, last, heights, out, cells, fields, edge_count, LEVELS: tl.constexpr, CELLS: tl.constexpr):
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
    in_bounds = cell < cells
    field = (cell % fields).to(tl.int32)
    value = tl.load(x + cell, in_bounds, other=0.0)
    start = field * edge_count + _find_bin(value, edges + field * edge_count, tl.load(last + field), LEVELS)
    low = tl.load(edges + start).to(tl.float64)
    width = tl.maximum(tl.load(edges + start + 1).to(tl.float64) - low, tl.full([CELLS], _MIN_WIDTH, tl.float64))
    share = (value.to(tl.float64) - low) / width
    share = tl.where(share < 0, 0.0, tl.where(share > 1, 1.0, share))  # unlike `tl.maximum`, this keeps a NaN
    left = tl.load(heights + start).to(tl.float64)
    right = tl.load(heights + start + 1).to(tl.float64)
    tl.store(out + cell, (left * (1 - share) + right * share).to(tl.float32), in_bounds)


@triton.jit
def _first_rows(table, first, cells, fields, rows, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr, CELLS: tl.constexpr):
    """This program's cells, and the addresses of each one's first table row."""
    cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
    component = tl.arange(0, BLOCK_DIM)[None, :]
    row = (cell % fields) * rows + tl.load(first + cell, cell < cells, other=0)
    return cell, component, table + row[:, None] * DIM + component, (cell < cells)[:, None] & (component < DIM)


@triton.jit
def _sum_rows(
    table, first, weights, out, cells, fields, rows,
    DIM: tl.constexpr, FURTHER_ROWS: tl.constexpr, BLOCK_DIM: tl.constexpr, CELLS: tl.constexpr,
):  # fmt: skip
    cell, component, vectors, in_bounds = _first_rows(table, first, cells, fields, rows, DIM, BLOCK_DIM, CELLS)
    total = tl.zeros([CELLS, BLOCK_DIM], tl.float32)
    first_weight = tl.full([CELLS], 1.0, tl.float32)
    for step in tl.static_range(FURTHER_ROWS):
        weight = tl.load(weights + step * cells + cell, cell < cells, other=0.0)
        total += weight[:, None] * tl.load(vectors + (step + 1) * DIM, in_bounds, other=0.0)
        first_weight -= weight
    total += first_weight[:, None] * tl.load(vectors, in_bounds, other=0.0)
    tl.store(out + cell[:, None] * DIM + component, total.to(out.dtype.element_ty), in_bounds)


@triton.jit
def _dot_rows(
    grad, first, table, weights_grad, cells, fields, rows, row_stride, field_stride, dim_stride,
    DIM: tl.constexpr, FURTHER_ROWS: tl.constexpr, BLOCK_DIM: tl.constexpr, CELLS: tl.constexpr,
):  # fmt: skip
    cell, component, vectors, in_bounds = _first_rows(table, first, cells, fields, rows, DIM, BLOCK_DIM, CELLS)
    grad_cells = grad + (cell // fields) * row_stride + (cell % fields) * field_stride
    upstream = tl.load(grad_cells[:, None] + component * dim_stride, in_bounds, other=0.0).to(tl.float32)
    start = tl.load(vectors, in_bounds, other=0.0)
    for step in tl.static_range(FURTHER_ROWS):
        rise = tl.load(vectors + (step + 1) * DIM, in_bounds, other=0.0) - start
        tl.store(weights_grad + step * cells + cell, tl.sum(rise * upstream, axis=1), cell < cells)


@triton.jit
def _spread_rows(
    grad, first, weights, partial, batch, fields, starts, chunk_rows, row_stride, field_stride, dim_stride,
    DIM: tl.constexpr, SPAN: tl.constexpr, STEPS: tl.constexpr, BLOCK_DIM: tl.constexpr, TILE: tl.constexpr,
    ROWS: tl.constexpr, PIECES: tl.constexpr,
):  # fmt: skip
    """One field's sums by first row, as a product with a one-hot matrix, whose time does not depend on the values."""
    field = tl.program_id(0).to(tl.int64)
    chunk = tl.program_id(1)
    tiles = tl.cdiv(starts, TILE)
    start = (tl.program_id(2) % tiles) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.arange(0, STEPS * BLOCK_DIM)[None, :]
    step = column // BLOCK_DIM
    component = (tl.program_id(2) // tiles) * BLOCK_DIM + column % BLOCK_DIM
    wanted = (step < SPAN) & (component < DIM)
    total = tl.zeros([TILE, STEPS * BLOCK_DIM], tl.float32)
    for offset in range(0, chunk_rows, ROWS):
        row = chunk.to(tl.int64) * chunk_rows + offset + tl.arange(0, ROWS)
        in_bounds = row < batch
        cell = row * fields + field
        shares = tl.zeros([ROWS, STEPS * BLOCK_DIM], tl.float32)
        first_weight = tl.full([ROWS], 1.0, tl.float32)
        for further in tl.static_range(SPAN - 1):
            weight = tl.load(weights + (row + further * batch) * fields + field, in_bounds, other=0.0)
            shares = tl.where(step == further + 1, weight[:, None], shares)
            first_weight = first_weight - weight
        grad_cells = grad + field * field_stride + row[:, None] * row_stride + component * dim_stride
        parts = tl.load(grad_cells, in_bounds[:, None] & wanted, other=0.0).to(tl.float32)
        parts *= tl.where(step == 0, first_weight[:, None], shares)
        is_start = tl.load(first + cell, in_bounds, other=-1)[None, :] == start
        total = _add_selected(total, tl.where(is_start, 1.0, 0.0), parts, PIECES)
    target = partial + (((chunk * fields + field) * starts + start) * SPAN + step) * DIM + component
    tl.store(target, total, (start < starts) & wanted)


@triton.jit
def _add_selected(total, one_hot, values, PIECES: tl.constexpr):
    """Tensor cores are quickest in bfloat16, and three such pieces hold a whole float32. A T4 has no bfloat16."""
    if PIECES == 0:
        total = tl.dot(one_hot, values, total, input_precision="ieee")
    for _ in tl.static_range(PIECES):
        piece = values.to(tl.bfloat16)
        total = tl.dot(one_hot.to(tl.bfloat16), piece, total)
        values -= piece.to(tl.float32)
    return total


@triton.jit
def _add_partials(
    partial, table_grad, chunks, fields, starts, DIM: tl.constexpr, SPAN: tl.constexpr, SUMS: tl.constexpr
):  # fmt: skip
    """A table row gets step 0 of the sums that start at it, step 1 of those that start a row before, and so on."""
    element = tl.program_id(0).to(tl.int64) * SUMS + tl.arange(0, SUMS)
    table_rows = starts + SPAN - 1
    field = element // DIM // table_rows
    row = element // DIM % table_rows
    in_bounds = field < fields
    total = tl.zeros([SUMS], tl.float32)
    for chunk in tl.range(chunks, loop_unroll_factor=4):  # so that the loads overlap
        for step in tl.static_range(SPAN):
            start = row - step
            source = (((chunk * fields + field) * starts + start) * SPAN + step) * DIM + element % DIM
            total += tl.load(partial + source, in_bounds & (start >= 0) & (start < starts), other=0.0)
    tl.store(table_grad + element, total, in_bounds)
