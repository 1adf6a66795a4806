"""The operations in plain torch: they define the results, run on any device, and export to ONNX."""

from functools import partial

import torch
from torch import Tensor

from encoders.ops.kernels import EXTRAPOLATION_LIMIT, MIN_WIDTH

MAX_DIM_BY_COMPONENT = 4


def gather_per_field(table: Tensor, index: Tensor) -> Tensor:
    """`table[f, index[b, f]]` for a table of (fields, rows) and an index of (batch, fields)."""
    return table.T.gather(0, index.long())


def project(features: Tensor, weight: Tensor) -> Tensor:
    """Each field through its own matrix: (batch, fields, n), (fields, n, m) -> (batch, fields, m)."""
    return (features.transpose(0, 1) @ weight).transpose(0, 1)


def locate(x: Tensor, edges: Tensor, last: Tensor, extrapolate: bool) -> tuple[Tensor, Tensor]:
    """Each value's bin, and its progress through that bin."""
    bins = edges.shape[1] - 1
    levels = (bins - 1).bit_length()
    # A binary search as a walk down a full tree, which ONNX Runtime does in the fewest passes.
    numbers = torch.arange(1 << levels, device=x.device)
    tree = torch.where(numbers <= last[:, None], edges.detach()[:, numbers.clamp(max=bins)], torch.inf)
    index = (x > tree[:, len(numbers) // 2]).long() if levels else torch.zeros_like(x, dtype=torch.int64)
    for level in reversed(range(levels - 1)):
        thresholds = tree[:, 1 << level :: 2 << level]
        index = index + index + (x > gather_per_field(thresholds, index)).long()

    offset = x - gather_per_field(edges, index)
    width = gather_per_field((edges[:, 1:] - edges[:, :-1]).clamp(min=MIN_WIDTH), index)
    if extrapolate:
        return index, (offset / width).clamp(-EXTRAPOLATION_LIMIT, EXTRAPOLATION_LIMIT)
    # Clipping before the division keeps the gradient to a narrow bin's edges finite.
    return index, offset.clamp(min=0).clamp(max=width) / width


def weighted_rows(table: Tensor, first: Tensor, weights: Tensor) -> Tensor:
    """ONNX Runtime is slow at broadcasting over a short last axis, so neither of the two forms here does."""
    further_rows = len(weights)
    shares = [1 - sum(weights[1:], weights[0]), *weights] if further_rows else []
    if shares and table.shape[2] <= MAX_DIM_BY_COMPONENT:
        return _rows_by_component(table, first, shares)
    return _rows_by_lookup(table, first, shares)


def _rows_by_component(table: Tensor, first: Tensor, shares: list[Tensor]) -> Tensor:
    """Sum each component of the vectors by itself, as a (batch, fields) tensor."""
    terms_by_component = [
        [gather_per_field(table[:, step:, component], first) * share for step, share in enumerate(shares)]
        for component in range(table.shape[2])
    ]
    components = [sum(terms[1:], terms[0]) for terms in terms_by_component]
    return torch.stack(components, dim=1).transpose(1, 2)


def _rows_by_lookup(table: Tensor, first: Tensor, shares: list[Tensor]) -> Tensor:
    """Fetch all of a value's rows with one lookup, in a table that holds them side by side."""
    fields, rows, dim = table.shape
    span = max(len(shares), 1)
    flat_table = table.flatten(0, 1)
    flat_first = first + torch.arange(fields, device=table.device) * rows
    side_by_side = torch.cat([flat_table[step : len(flat_table) - span + 1 + step] for step in range(span)], dim=1)
    vectors = torch.nn.functional.embedding(flat_first.flatten(), side_by_side)
    if shares:
        # Products with matrices of ones and zeros, which are exact, repeat the shares and then add up the rows.
        eye = partial(torch.eye, dtype=table.dtype, device=table.device)
        repeated_shares = torch.stack(shares).flatten(1).T @ eye(span).repeat_interleave(dim, dim=1)
        vectors = (vectors * repeated_shares) @ eye(dim).repeat(span, 1)
    return vectors.reshape(-1, fields, dim)


def interpolate(x: Tensor, edges: Tensor, last: Tensor, heights: Tensor) -> Tensor:
    """Each field's broken line through `heights` (fields, edges), which is flat beyond its first and last edge.

    The result is compared with bin edges, so every runtime must round it alike. Each operation is therefore done in
    float64 and rounded on its own: a fused multiply-add can tip a result that lies halfway between two float32s.
    """
    index, progress = locate(x.double(), edges.double(), last, extrapolate=False)
    return weighted_rows(heights.double()[..., None], index, progress[None])[..., 0].to(x.dtype)


def basis_weights(x: Tensor, above: Tensor, below: Tensor, offsets: Tensor, waves: bool) -> Tensor:
    x = x[..., None]
    if above is below:
        lines = torch.addcmul(offsets, x, above)
    else:
        lines = torch.addcmul(torch.addcmul(offsets, x.clamp(min=0), above), x.clamp(max=0), below)
    return lines.cos() if waves else lines.softmax(dim=-1)
