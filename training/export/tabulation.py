"""Swap a model's smooth encoders for tables, and measure what that costs."""

import copy
from itertools import islice
from typing import Any

import torch
from torch import nn

from encoders.mixed import Mixed
from encoders.tabulated import SMOOTH, Tabulated
from fieldwise.config.settings import TabulateSettings
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards
from fieldwise.stats.statistics import Statistics
from training.data.batches import Pass
from training.data.readers import load_reader
from training.export.reference import logits
from training.model.click_model import ClickModel

BATCH, BATCHES = 4096, 50  # of validation rows, which are shuffled already


def tabulate(model: ClickModel, stats: Statistics, points: int) -> ClickModel:
    def swapped(encoder: Any, own: Statistics) -> nn.Module:
        return Tabulated(encoder, own, points) if isinstance(encoder, SMOOTH) else encoder

    result, names = copy.deepcopy(model).eval(), list(stats.numeric)
    if isinstance(mixed := result.encoder, Mixed):
        for number, places in enumerate(mixed.places):
            mixed.encoders[number] = swapped(mixed.encoders[number], stats.select([names[place] for place in places]))
    else:
        result.encoder = swapped(result.encoder, stats)
    if not any(isinstance(module, Tabulated) for module in result.modules()):
        raise InputError(
            "`export.tabulate` is for autodis, autodis_mlp, periodic, plr, pbld, dae and bspline, and this model has "
            "none of them. Remove it."
        )
    return result.eval()


def checked_tabulation(
    model: ClickModel, shards: Shards, settings: TabulateSettings
) -> tuple[ClickModel, dict[str, Any]]:
    """The tabulated model, and its errors in logits on validation rows."""
    tabulated, layout, parts = tabulate(model, shards.statistics, settings.points), shards.layout, []
    for packed in islice(Pass.plan(shards, "valid", BATCH, 0, 1, None).batches(load_reader("arrow")), BATCHES):
        rows = layout.inputs_and_ids(packed)
        parts.append((logits(tabulated, *rows) - logits(model, *rows)).abs())
    errors = torch.cat(parts)
    if not errors.max() <= settings.tolerance:
        raise InputError(
            f"A table of {settings.points:,} points moves a logit by up to {errors.max():.3g} on {len(errors):,} "
            f"validation rows, and `export.tabulate.tolerance` is {settings.tolerance:g}. Raise `points`, or export "
            "without tabulation."
        )
    measured = {"rows": len(errors), "max_error": errors.max().item(), "mean_error": errors.mean().item()}
    return tabulated, settings.model_dump() | measured
