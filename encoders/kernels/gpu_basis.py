"""`encoders.basis` as Triton kernels. A program takes one field, and its (rows, bases) weights stay in registers."""

import triton
import triton.language as tl
from torch import Tensor

from encoders.kernels.gpu_launch import ROWS, dot_side, launch, row_chunks


def forward(x: Tensor, lines: Tensor, vectors: Tensor, waves: bool, out: Tensor) -> None:
    """`lines` is (fields, 3, bases): the slopes above and below zero, and the offsets."""
    chunks, rows = row_chunks(*x.shape)
    launch(_forward, (x.shape[1], chunks), x, lines, vectors, out, *x.shape, rows, **_constants(vectors, waves))


def backward(grad: Tensor, x: Tensor, lines: Tensor, vectors: Tensor, waves: bool) -> tuple[Tensor, Tensor, Tensor]:
    chunks, rows = row_chunks(*x.shape)
    grads = x.new_empty(x.shape), x.new_empty(chunks, *lines.shape), x.new_empty(chunks, *vectors.shape)
    sizes = (*x.shape, rows, *grad.stride())
    launch(_backward, (x.shape[1], chunks), grad, x, lines, vectors, *grads, *sizes, **_constants(vectors, waves))
    return grads[0], grads[1].sum(dim=0), grads[2].sum(dim=0)


def _constants(vectors: Tensor, waves: bool) -> dict[str, int]:
    _, bases, dim = vectors.shape
    return {"WAVES": waves, "BASES": bases, "DIM": dim, "WIDE": dot_side(bases), "DEEP": dot_side(dim), "ROWS": ROWS}


@triton.jit
def _load_field(lines, vectors, field, basis, place, BASES: tl.constexpr, DIM: tl.constexpr):
    own, real = lines + field * 3 * BASES + basis[None, :], basis[None, :] < BASES
    cells = (field * BASES + basis[:, None]) * DIM + place[None, :]
    return (
        tl.load(own, real, other=0.0),
        tl.load(own + BASES, real, other=0.0),
        tl.load(own + 2 * BASES, real, other=0.0),
        tl.load(vectors + cells, (basis[:, None] < BASES) & (place[None, :] < DIM), other=0.0),
    )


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
    x, lines, vectors, out, batch, fields, chunk_rows,
    WAVES: tl.constexpr, BASES: tl.constexpr, DIM: tl.constexpr, WIDE: tl.constexpr, DEEP: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    field, basis, place = tl.program_id(0).to(tl.int64), tl.arange(0, WIDE), tl.arange(0, DEEP)
    above, below, offsets, matrix = _load_field(lines, vectors, field, basis, place, BASES, DIM)
    for start in range(0, chunk_rows, ROWS):
        row = tl.program_id(1).to(tl.int64) * chunk_rows + start + tl.arange(0, ROWS)[:, None]
        value = tl.load(x + row * fields + field, row < batch, other=0.0)
        weights = _weights(value * tl.where(value > 0, above, below) + offsets, basis, WAVES, BASES)
        encoded = tl.dot(weights, matrix, input_precision="tf32x3")
        tl.store(out + (row * fields + field) * DIM + place[None, :], encoded, (row < batch) & (place[None, :] < DIM))


@triton.jit
def _backward(
    grad, x, lines, vectors, x_grad, lines_grad, vectors_grad, batch, fields, chunk_rows,
    row_stride, field_stride, place_stride,
    WAVES: tl.constexpr, BASES: tl.constexpr, DIM: tl.constexpr, WIDE: tl.constexpr, DEEP: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    field, basis, place = tl.program_id(0).to(tl.int64), tl.arange(0, WIDE), tl.arange(0, DEEP)
    above, below, offsets, matrix = _load_field(lines, vectors, field, basis, place, BASES, DIM)
    matrix_grad = tl.zeros([WIDE, DEEP], tl.float32)
    above_grad, below_grad = tl.zeros([WIDE], tl.float32), tl.zeros([WIDE], tl.float32)
    offsets_grad = tl.zeros([WIDE], tl.float32)
    for start in range(0, chunk_rows, ROWS):
        row = tl.program_id(1).to(tl.int64) * chunk_rows + start + tl.arange(0, ROWS)[:, None]
        value = tl.load(x + row * fields + field, row < batch, other=0.0)
        own = grad + row * row_stride + field * field_stride + place[None, :] * place_stride
        upstream = tl.load(own, (row < batch) & (place[None, :] < DIM), other=0.0).to(tl.float32)
        slopes = tl.where(value > 0, above, below)
        scores = value * slopes + offsets
        weights = _weights(scores, basis, WAVES, BASES)
        matrix_grad += tl.dot(tl.trans(weights), upstream, input_precision="tf32x3")
        pulls = tl.dot(upstream, tl.trans(matrix), input_precision="tf32x3")
        if WAVES:
            pulls *= -tl.sin(scores)
        else:
            pulls = weights * (pulls - tl.sum(weights * pulls, axis=1)[:, None])
        above_grad += tl.sum(pulls * tl.maximum(value, 0.0), axis=0)
        below_grad += tl.sum(pulls * tl.minimum(value, 0.0), axis=0)
        offsets_grad += tl.sum(pulls, axis=0)
        tl.store(x_grad + row * fields + field, tl.sum(pulls * slopes, axis=1)[:, None], row < batch)

    part = tl.program_id(1) * fields + field
    own_lines = lines_grad + part * 3 * BASES + basis
    tl.store(own_lines, above_grad, basis < BASES)
    tl.store(own_lines + BASES, below_grad, basis < BASES)
    tl.store(own_lines + 2 * BASES, offsets_grad, basis < BASES)
    cells = (part * BASES + basis[:, None]) * DIM + place[None, :]
    tl.store(vectors_grad + cells, matrix_grad, (basis[:, None] < BASES) & (place[None, :] < DIM))
