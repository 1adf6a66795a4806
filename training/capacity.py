"""Refuse a model that cannot fit, before any of it is allocated."""

import os

import torch
from torch import Tensor, nn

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
    weights = _bytes(encoder) + 4 * settings.dim * sum(field.size for field in stats.categorical.values())
    activations: dict[int, Tensor] = {}

    def record(saved: Tensor) -> Tensor:
        if saved.grad_fn is not None and not isinstance(saved._base, nn.Parameter):
            whole = saved if saved._base is None else saved._base
            activations[id(whole)] = whole
        return saved

    if settings.backbone.name in BACKBONES:  # a user's own may need real values to run
        with torch.device("meta"), torch.autograd.graph.saved_tensors_hooks(record, lambda saved: saved):
            backbone = configure_backbone(settings.backbone.name, settings.backbone.options)(shape)
            backbone(torch.empty(batch_rows, shape.fields, shape.dim, requires_grad=True) + 0)
        weights += _bytes(backbone)

    needed = COPIES_OF_WEIGHTS * weights + 2 * sum(tensor.nbytes for tensor in activations.values())
    if device.type == "cuda":
        available = torch.cuda.get_device_properties(device).total_memory
    else:
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks
    if needed > available or weights > BUNDLE_LIMIT:
        raise InputError(
            f"`{settings.backbone.name}` over {shape.fields:,} fields has {weights / GIB:.1f} GiB of weights and would "
            f"need {needed / GIB:.1f} GiB of memory to train; a bundle holds {BUNDLE_LIMIT / GIB:.0f} GiB, and a rank "
            f"has {available / GIB:.1f} GiB. Choose another backbone, or lower `model.dim`, `train.batch_size` or "
            "`statistics.max_size`."
        )


def _bytes(module: nn.Module | None) -> int:
    return sum(parameter.nbytes for parameter in module.parameters()) if module else 0
