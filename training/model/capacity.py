"""Refuse a model that cannot fit in memory or in a bundle, before its backbone and id table are allocated."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from encoders.mixed import call_encoder
from fieldwise.config.settings import ModelSettings
from fieldwise.data.kinds.base import FieldKind
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from training.model.backbones import BACKBONES, FieldShape
from training.model.embedders import build_embedder, further_kinds
from training.model.parts import build_backbone, build_encoder, field_shape

GIB = 1 << 30
BUNDLE_LIMIT = 2 * GIB  # ONNX's limit for a graph in one file
COPIES_OF_WEIGHTS = 6  # the weights, their gradient, Adam's two moments, the average and the best so far
COPIES_OF_ACTIVATIONS = 2  # the activations and their gradients
FLOAT_BYTES = 4
BYTES_PER_TOKEN = 8  # in the graph, beside the token's text: two tags, its length and its id


class Footprint(NamedTuple):
    """The bytes that one part of a model takes."""

    weights: int = 0
    per_row: float = 0.0  # what autograd keeps for each row of a batch


def check_capacity(
    stats: Statistics, settings: ModelSettings, rank_rows: int, device: torch.device, local_ranks: int, outputs: int = 1
) -> None:
    """Raise an InputError if the model is too large.

    `rank_rows` is one rank's share of a batch, `local_ranks` the number of ranks on this machine, and `outputs` the
    number of features that the heads take.
    """
    encoder = build_encoder(stats, settings)
    shape = field_shape(stats, settings, encoder, outputs)
    id_count = sum(field.size for field in stats.categorical.values())
    footprints = [
        _encoder_footprint(encoder, stats.width, shape),
        Footprint(weights=FLOAT_BYTES * shape.dim * id_count),
        *(_embedder_footprint(kind, stats, shape.dim) for kind in further_kinds(stats)),
        _backbone_footprint(settings, shape),
    ]
    weights = sum(footprint.weights for footprint in footprints)
    activations = rank_rows * sum(footprint.per_row for footprint in footprints)

    needed = COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * activations
    available = _memory_of_a_rank(device, local_ranks)
    if needed > available or weights > BUNDLE_LIMIT:
        raise InputError(
            f"`{settings.backbone.name}` over {shape.fields:,} fields has {weights / GIB:.1f} GiB of weights and would "
            f"need {needed / GIB:.1f} GiB of memory to train; a bundle holds {BUNDLE_LIMIT / GIB:.0f} GiB, and a rank "
            f"has {available / GIB:.1f} GiB. Choose other parts, or lower `model.dim`, `train.batch_size` or "
            "`statistics.max_size`."
        )
    _check_vocabularies(stats, weights)


def _encoder_footprint(encoder: nn.Module | None, width: int, shape: FieldShape) -> Footprint:
    if encoder is None:
        return Footprint()

    def forward(rows: int) -> Tensor:
        return call_encoder(encoder, torch.zeros(rows, width), torch.zeros(rows, shape.categorical, shape.dim))

    return _measure(encoder, forward)


def _embedder_footprint(kind: FieldKind[Any], stats: Statistics, dim: int) -> Footprint:
    """Measure on the meta device, because an embedder may hold a large table."""
    width = stats.rules.part(kind.block).width
    with torch.device("meta"):
        embedder = build_embedder(kind, stats, dim).to("meta")  # a buffer made from a NumPy array starts on the CPU

        def forward(rows: int) -> Tensor:
            return embedder(torch.empty(rows, width, dtype=getattr(torch, kind.dtype)))

        return _measure(embedder, forward)


def _backbone_footprint(settings: ModelSettings, shape: FieldShape) -> Footprint:
    """Measure on the meta device, which allocates nothing. A user's backbone may need real values, and is left out."""
    if settings.backbone.name not in BACKBONES:
        return Footprint()
    with torch.device("meta"):
        backbone = build_backbone(settings, shape)

        def forward(rows: int) -> Tensor:
            return backbone(torch.empty(rows, shape.fields, shape.dim, requires_grad=True))

        return _measure(backbone, forward)


def _measure(module: nn.Module, forward: Callable[[int], Tensor]) -> Footprint:
    weights = sum(parameter.nbytes for parameter in module.parameters())
    # The difference between two batch sizes leaves out what does not grow with the rows.
    per_row = (_saved_bytes(forward, rows=4) - _saved_bytes(forward, rows=2)) / 2
    return Footprint(weights, per_row)


def _saved_bytes(forward: Callable[[int], Tensor], rows: int) -> int:
    """Count the bytes that autograd keeps for the backward pass. Views of one tensor count once."""
    kept: dict[int, Tensor] = {}

    def record(saved: Tensor) -> None:
        whole = saved if saved._base is None else saved._base
        kept[id(whole)] = whole

    with torch.autograd.graph.saved_tensors_hooks(record, lambda saved: saved):
        forward(rows)
    return sum(tensor.nbytes for tensor in kept.values())


def _memory_of_a_rank(device: torch.device, local_ranks: int) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // local_ranks


def _check_vocabularies(stats: Statistics, weights: int) -> None:
    """The graph holds the text of every category, beside the weights."""
    sizes = {name: sum(map(bytes_in_graph, field.tokens)) for name, field in stats.categorical.items()}
    total = sum(sizes.values())
    if weights + total > BUNDLE_LIMIT:
        largest = max(sizes, key=lambda name: sizes[name])
        raise InputError(
            f"The vocabularies take {total / GIB:.1f} GiB and the weights {weights / GIB:.1f} GiB, but a bundle holds "
            f"{BUNDLE_LIMIT / GIB:.0f} GiB. The largest is that of {largest!r}, with {sizes[largest] / GIB:.2f} GiB. "
            "Lower `statistics.max_size`, or list such fields under `statistics.hash`."
        )


def bytes_in_graph(token: str) -> int:
    """Return an upper bound on what a token adds to the graph.

    Java encodes NUL and characters beyond U+FFFF differently from UTF-8. The graph holds such a token in both
    spellings, and Java's takes up to twice the bytes.
    """
    size = len(token.encode()) + BYTES_PER_TOKEN
    has_java_spelling = "\0" in token or (not token.isascii() and max(token) > "\uffff")
    return 3 * size if has_java_spelling else size
