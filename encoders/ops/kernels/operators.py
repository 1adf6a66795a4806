"""The fused operations as torch operators, with their gradients, so that `torch.compile` can trace through them.

They may be captured in a CUDA graph, so none reads a value on the host or makes a tensor from host data.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from encoders.ops import kernels
from encoders.ops.kernels import EXTRAPOLATION_LIMIT, MIN_WIDTH, plain


def _lookup_kernels(tensor: Tensor) -> ModuleType:
    """Imported late: each compiler takes a while to load, and a host needs only one."""
    if kernels.on_gpu(tensor):
        from encoders.ops.kernels import gpu_lookup

        return gpu_lookup
    from encoders.ops.kernels import cpu

    return cpu


@custom_op("fieldwise::locate", mutates_args=())
def locate(x: Tensor, edges: Tensor, last: Tensor, extrapolate: bool) -> tuple[Tensor, Tensor]:
    index, progress = _locate_outputs(x)
    _lookup_kernels(x).locate(x.contiguous(), edges.contiguous(), last.contiguous(), extrapolate, index, progress)
    return index, progress


@locate.register_fake
def _locate_outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.int32), x.new_empty(x.shape)


@custom_op("fieldwise::interpolate", mutates_args=())
def interpolate(x: Tensor, edges: Tensor, last: Tensor, heights: Tensor) -> Tensor:
    """`plain.interpolate`, to the last bit. It has no gradient."""
    out = _interpolate_output(x)
    _lookup_kernels(x).interpolate(x.contiguous(), edges.contiguous(), last.contiguous(), heights.contiguous(), out)
    return out


@interpolate.register_fake
def _interpolate_output(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@custom_op("fieldwise::weighted_rows", mutates_args=())
def weighted_rows(table: Tensor, first: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    out = _rows_output(table, first, weights, dtype if kernels.on_gpu(table) else table.dtype)
    _lookup_kernels(table).sum_rows(table.contiguous(), first.contiguous(), weights.contiguous(), out)
    return out.to(dtype)


@weighted_rows.register_fake
def _rows_output(table: Tensor, first: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    return table.new_empty(*first.shape, table.shape[2], dtype=dtype)


@custom_op("fieldwise::spread_rows", mutates_args=())
def spread_rows(grad: Tensor, first: Tensor, weights: Tensor, rows: int) -> Tensor:
    """The gradient of `weighted_rows` to a table of `rows` rows."""
    table_grad = _spread_output(grad, first, weights, rows)
    _lookup_kernels(grad).spread_rows(grad, first.contiguous(), weights.contiguous(), table_grad)
    return table_grad


@spread_rows.register_fake
def _spread_output(grad: Tensor, first: Tensor, weights: Tensor, rows: int) -> Tensor:
    return weights.new_empty(grad.shape[1], rows, grad.shape[2])


@custom_op("fieldwise::dot_rows", mutates_args=())
def dot_rows(grad: Tensor, first: Tensor, table: Tensor, further_rows: int) -> Tensor:
    """The gradient of `weighted_rows` to its weights."""
    weights_grad = _dot_output(grad, first, table, further_rows)
    _lookup_kernels(grad).dot_rows(grad, first.contiguous(), table.contiguous(), weights_grad)
    return weights_grad


@dot_rows.register_fake
def _dot_output(grad: Tensor, first: Tensor, table: Tensor, further_rows: int) -> Tensor:
    return table.new_empty(further_rows, *first.shape)


@custom_op("fieldwise::basis", mutates_args=())
def basis(x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, vectors: Tensor, waves: bool) -> Tensor:
    from encoders.ops.kernels import gpu_basis

    out = _basis_output(x, above, below, offsets, vectors, waves)
    x, above, below, offsets, vectors = (tensor.contiguous() for tensor in (x, above, below, offsets, vectors))
    gpu_basis.forward(x, above, below, offsets, vectors, waves, out)
    return out


@basis.register_fake
def _basis_output(x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, vectors: Tensor, waves: bool) -> Tensor:
    return x.new_empty(*x.shape, vectors.shape[2])


@custom_op("fieldwise::basis_gradients", mutates_args=())
def basis_gradients(
    grad: Tensor, x: Tensor, lines: Tensor, vectors: Tensor, waves: bool
) -> tuple[Tensor, Tensor, Tensor]:
    from encoders.ops.kernels import gpu_basis

    return gpu_basis.backward(grad, x.contiguous(), lines.contiguous(), vectors.contiguous(), waves)


@basis_gradients.register_fake
def _basis_gradients_outputs(
    grad: Tensor, x: Tensor, lines: Tensor, vectors: Tensor, waves: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(lines.shape), x.new_empty(vectors.shape)


def _keep_located(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, edges, _, ctx.extrapolate = inputs
    ctx.save_for_backward(x, edges, *output)


def _locate_backward(ctx: Any, _: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, edges, index, progress = ctx.saved_tensors
    start = plain.gather_per_field(edges, index)
    end = plain.gather_per_field(edges[:, 1:], index)
    is_unclipped = progress.abs() < EXTRAPOLATION_LIMIT if ctx.extrapolate else (x >= start) & (x <= end)
    x_grad = torch.where(is_unclipped & (end - start > MIN_WIDTH), grad / (end - start), 0)
    # Moving a bin's two edges does to the progress what moving x the other way does, shared out as the rows are.
    edges_grad = spread_rows(-x_grad[..., None], index, progress[None], edges.shape[1])[..., 0]
    return x_grad, edges_grad, None, None


def _keep_tensors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.options = [value for value in inputs if not isinstance(value, Tensor)]


def _rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    table, first, weights = ctx.saved_tensors
    table_grad = spread_rows(grad, first, weights, table.shape[1]) if ctx.needs_input_grad[0] else None
    weights_grad = dot_rows(grad, first, table, len(weights)) if ctx.needs_input_grad[2] else None
    return table_grad, None, weights_grad, None


def _basis_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, *lines, vectors = ctx.saved_tensors
    x_grad, lines_grad, vectors_grad = basis_gradients(grad, x, torch.stack(lines, dim=1), vectors, ctx.options[0])
    return x_grad, *lines_grad.unbind(dim=1), vectors_grad, None


locate.register_autograd(_locate_backward, setup_context=_keep_located)
weighted_rows.register_autograd(_rows_backward, setup_context=_keep_tensors)
basis.register_autograd(_basis_backward, setup_context=_keep_tensors)
