"""Refuse a model that cannot fit, before its backbone and tables are allocated."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from encoders.mixed import encode
from fieldwise.config.settings import ModelSettings
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from training.model.backbones import BACKBONES, configure_backbone
from training.model.click_model import build_numeric, field_shape

GIB = 1 << 30
BUNDLE_LIMIT = 2 * GIB  # ONNX's limit for a graph in one file
COPIES_OF_WEIGHTS = 6  # the weights, their gradient, Adam's two moments, the average and the best so far
_BYTES_PER_KEY = 8  # in the graph, beside its text: two tags, its length and its id


def check_capacity(
    stats: Statistics, settings: ModelSettings, batch_rows: int, device: torch.device, ranks: int
) -> None:
    """`batch_rows` is one rank's share of a batch, and `ranks` the number of them on this machine."""
    encoder = build_numeric(stats, settings)
    shape = field_shape(stats, settings, encoder)
    weights = _bytes(encoder) + 4 * shape.dim * sum(field.size for field in stats.categorical.values())
    row_bytes = 0.0
    if encoder is not None:
        context = (shape.categorical, shape.dim)
        row_bytes += _saved_per_row(lambda n: encode(encoder, torch.zeros(n, stats.width), torch.zeros(n, *context)))
    if settings.backbone.name in BACKBONES:  # a user's own may need real values to run
        with torch.device("meta"):
            backbone = configure_backbone(settings.backbone.name, settings.backbone.options)(shape)
            row_bytes += _saved_per_row(lambda n: backbone(torch.empty(n, shape.fields, shape.dim, requires_grad=True)))
        weights += _bytes(backbone)

    needed = COPIES_OF_WEIGHTS * weights + 2 * row_bytes * batch_rows  # activations, and their gradients
    if device.type == "cuda":
        available = torch.cuda.get_device_properties(device).total_memory
    else:
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks
    if needed > available or weights > BUNDLE_LIMIT:
        raise InputError(
            f"`{settings.backbone.name}` over {shape.fields:,} fields has {weights / GIB:.1f} GiB of weights and would "
            f"need {needed / GIB:.1f} GiB of memory to train; a bundle holds {BUNDLE_LIMIT / GIB:.0f} GiB, and a rank "
            f"has {available / GIB:.1f} GiB. Choose other parts, or lower `model.dim`, `train.batch_size` or "
            "`statistics.max_size`."
        )
    _check_vocabularies(stats, weights)


def _check_vocabularies(stats: Statistics, weights: int) -> None:
    """The graph holds the text of every category, beside the weights."""
    sizes = {name: sum(map(bytes_in_graph, field.tokens)) for name, field in stats.categorical.items()}
    total = sum(sizes.values())
    if weights + total > BUNDLE_LIMIT:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The vocabularies take {total / GIB:.1f} GiB and the weights {weights / GIB:.1f} GiB, but a bundle holds "
            f"{BUNDLE_LIMIT / GIB:.0f} GiB. The largest is that of {largest!r}, with {sizes[largest] / GIB:.2f} GiB. "
            "Lower `statistics.max_size`, or list such fields under `statistics.hash`."
        )


def bytes_in_graph(token: str) -> int:
    """An upper bound. A token that Java spells otherwise is there twice, the second time at up to double the size."""
    size = len(token.encode()) + _BYTES_PER_KEY
    is_spelt_otherwise = "\0" in token or (not token.isascii() and max(token) > "\uffff")
    return 3 * size if is_spelt_otherwise else size


def _saved_per_row(forward: Callable[[int], Tensor]) -> float:
    """The bytes that autograd keeps for each further row of a batch."""

    def saved_bytes(rows: int) -> int:
        kept: dict[int, Tensor] = {}

        def record(saved: Tensor) -> None:
            whole = saved if saved._base is None else saved._base
            kept[id(whole)] = whole

        with torch.autograd.graph.saved_tensors_hooks(record, lambda saved: saved):
            forward(rows)
        return sum(tensor.nbytes for tensor in kept.values())

    return (saved_bytes(4) - saved_bytes(2)) / 2


def _bytes(module: nn.Module | None) -> int:
    return 0 if module is None else sum(parameter.nbytes for parameter in module.parameters())
