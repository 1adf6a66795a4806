"""The basis operation as Triton kernels. A program takes one field, and its (rows, bases) weights stay in registers."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from encoders.ops.kernels.gpu_launch import MIN_DOT, ROWS, dot_side, has_tf32, launch, row_chunks


def forward(
    x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, vectors: Tensor, waves: bool, out: Tensor
) -> None:
    chunks, rows = row_chunks(*x.shape)
    tensors = (x, above, below, offsets, vectors, out)
    launch(_forward, (x.shape[1], chunks), *tensors, *x.shape, rows, **_constants(vectors, waves))


def backward(grad: Tensor, x: Tensor, lines: Tensor, vectors: Tensor, waves: bool) -> tuple[Tensor, Tensor, Tensor]:
    """`lines` is (fields, 3, bases): the slopes above and below zero, and the offsets."""
    chunks, rows = row_chunks(*x.shape)
    grads = x.new_empty(x.shape), x.new_empty(chunks, *lines.shape), x.new_empty(chunks, *vectors.shape)
    sizes = (*x.shape, rows, *grad.stride())
    constants = _constants(vectors, waves, is_backward=True)
    launch(_backward, (x.shape[1], chunks), grad, x, lines, vectors, *grads, *sizes, **constants)
    return grads[0], grads[1].sum(dim=0), grads[2].sum(dim=0)


def _constants(vectors: Tensor, waves: bool, is_backward: bool = False) -> dict[str, Any]:
    _, bases, dim = vectors.shape
    block_bases = dot_side(bases)
    block_dim = dot_side(dim)
    # With a large matrix and its gradient in registers, fewer rows fit beside them.
    is_crowded = is_backward and min(block_bases, block_dim) > MIN_DOT
    if has_tf32(vectors):
        tiling = {"PRECISION": "tf32x3", "ROWS": ROWS // 2 if is_crowded else ROWS}
    else:
        tiling = {"PRECISION": "ieee", "ROWS": MIN_DOT, "num_warps": 8 if is_crowded else 4}
    return {"WAVES": waves, "BASES": bases, "DIM": dim, "BLOCK_BASES": block_bases, "BLOCK_DIM": block_dim, **tiling}


@triton.jit
def _load_by_basis(first, basis, BASES: tl.constexpr):
    return tl.load(first + basis[None, :], basis[None, :] < BASES, other=0.0)


@triton.jit
def _load_vectors(vectors, field, basis, component, BASES: tl.constexpr, DIM: tl.constexpr):
    cells = (field * BASES + basis[:, None]) * DIM + component[None, :]
    return tl.load(vectors + cells, (basis[:, None] < BASES) & (component[None, :] < DIM), other=0.0)


@triton.jit
def _weights(scores, basis, WAVES: tl.constexpr, BASES: tl.constexpr):
    if WAVES:
        weights = tl.cos(scores)
    else:
        scores = tl.where(basis[None, :] < BASES, scores, -float("inf"))
        weights = tl.exp(scores - tl.max(scores, axis=1)[:, None])
        weights /= tl.sum(weights, axis=1)[:, None]
    return weights


@triton.jit
def _forward(
    x, all_above, all_below, all_offsets, vectors, out, batch, fields, chunk_rows,
    WAVES: tl.constexpr, BASES: tl.constexpr, DIM: tl.constexpr, BLOCK_BASES: tl.constexpr, BLOCK_DIM: tl.constexpr,
    ROWS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    field = tl.program_id(0).to(tl.int64)
    basis = tl.arange(0, BLOCK_BASES)
    component = tl.arange(0, BLOCK_DIM)
    above = _load_by_basis(all_above + field * BASES, basis, BASES)
    below = _load_by_basis(all_below + field * BASES, basis, BASES)
    offsets = _load_by_basis(all_offsets + field * BASES, basis, BASES)
    matrix = _load_vectors(vectors, field, basis, component, BASES, DIM)
    for start in range(0, chunk_rows, ROWS):
        row = tl.program_id(1).to(tl.int64) * chunk_rows + start + tl.arange(0, ROWS)[:, None]
        value = tl.load(x + row * fields + field, row < batch, other=0.0)
        weights = _weights(value * tl.where(value > 0, above, below) + offsets, basis, WAVES, BASES)
        encoded = tl.dot(weights, matrix, input_precision=PRECISION)
        tl.store(
            out + (row * fields + field) * DIM + component[None, :], encoded, (row < batch) & (component[None, :] < DIM)
        )


@triton.jit
def _backward(
    grad, x, lines, vectors, x_grad, lines_grad, vectors_grad, batch, fields, chunk_rows,
    row_stride, field_stride, dim_stride,
    WAVES: tl.constexpr, BASES: tl.constexpr, DIM: tl.constexpr, BLOCK_BASES: tl.constexpr, BLOCK_DIM: tl.constexpr,
    ROWS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    field = tl.program_id(0).to(tl.int64)
    basis = tl.arange(0, BLOCK_BASES)
    component = tl.arange(0, BLOCK_DIM)
    field_lines = lines + field * 3 * BASES
    above = _load_by_basis(field_lines, basis, BASES)
    below = _load_by_basis(field_lines + BASES, basis, BASES)
    offsets = _load_by_basis(field_lines + 2 * BASES, basis, BASES)
    matrix = _load_vectors(vectors, field, basis, component, BASES, DIM)
    matrix_grad = tl.zeros([BLOCK_BASES, BLOCK_DIM], tl.float32)
    above_grad = tl.zeros([BLOCK_BASES], tl.float32)
    below_grad = tl.zeros([BLOCK_BASES], tl.float32)
    offsets_grad = tl.zeros([BLOCK_BASES], tl.float32)
    for start in range(0, chunk_rows, ROWS):
        row = tl.program_id(1).to(tl.int64) * chunk_rows + start + tl.arange(0, ROWS)[:, None]
        value = tl.load(x + row * fields + field, row < batch, other=0.0)
        grad_cells = grad + row * row_stride + field * field_stride + component[None, :] * dim_stride
        upstream = tl.load(grad_cells, (row < batch) & (component[None, :] < DIM), other=0.0).to(tl.float32)
        slopes = tl.where(value > 0, above, below)
        scores = value * slopes + offsets
        weights = _weights(scores, basis, WAVES, BASES)
        matrix_grad += tl.dot(tl.trans(weights), upstream, input_precision=PRECISION)
        score_grad = tl.dot(upstream, tl.trans(matrix), input_precision=PRECISION)
        if WAVES:
            score_grad *= -tl.sin(scores)
        else:
            score_grad = weights * (score_grad - tl.sum(weights * score_grad, axis=1)[:, None])
        above_grad += tl.sum(score_grad * tl.maximum(value, 0.0), axis=0)
        below_grad += tl.sum(score_grad * tl.minimum(value, 0.0), axis=0)
        offsets_grad += tl.sum(score_grad, axis=0)
        tl.store(x_grad + row * fields + field, tl.sum(score_grad * slopes, axis=1)[:, None], row < batch)

    part = tl.program_id(1) * fields + field
    line_cells = lines_grad + part * 3 * BASES + basis
    tl.store(line_cells, above_grad, basis < BASES)
    tl.store(line_cells + BASES, below_grad, basis < BASES)
    tl.store(line_cells + 2 * BASES, offsets_grad, basis < BASES)
    cells = (part * BASES + basis[:, None]) * DIM + component[None, :]
    tl.store(vectors_grad + cells, matrix_grad, (basis[:, None] < BASES) & (component[None, :] < DIM))
