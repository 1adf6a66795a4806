"""Refuse a model that cannot fit, before its backbone and tables are allocated."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from encoders.mixed import encode
from fieldwise.errors import InputError
from fieldwise.settings import ModelSettings
from fieldwise.statistics import Statistics
from training.backbones import BACKBONES, configure_backbone
from training.model import build_numeric, field_shape

GIB = 1 << 30
BUNDLE_LIMIT = 2 * GIB  # ONNX's limit for a graph in one file
COPIES_OF_WEIGHTS = 6  # the weights, their gradient, Adam's two moments, the average and the best so far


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
