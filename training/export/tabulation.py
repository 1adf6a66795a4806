"""Replace a model's smooth encoders with tables, and measure the error that this causes."""

import copy
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from encoders.interface import as_encoder
from encoders.mixed import Mixed
from encoders.tabulated import Tabulated
from fieldwise.config.settings import TabulateSettings
from fieldwise.errors import InputError
from fieldwise.serving.bundle import Tabulation
from fieldwise.shards.table import Shards
from fieldwise.stats.statistics import Statistics
from training.data.batches import Epoch
from training.data.readers import load_reader
from training.export.reference import served_logits
from training.model.click_model import ClickModel

# The error is measured on the first validation rows, which are a random sample because shards are shuffled.
BATCH_SIZE = 4096
BATCHES = 50


def tabulate(model: ClickModel, stats: Statistics, points: int) -> ClickModel:
    """Return a copy of the model in which each smooth encoder is a table of so many points for each field."""
    tabulated = copy.deepcopy(model).eval()
    encoder = tabulated.encoder
    if isinstance(encoder, Mixed):
        names = list(stats.numeric)
        for index, columns in enumerate(encoder.columns):
            selected = stats.select([names[column] for column in columns])
            encoder.encoders[index] = _table_if_smooth(encoder.encoders[index], selected, points)
    elif encoder is not None:
        tabulated.encoder = _table_if_smooth(encoder, stats, points)

    if not any(isinstance(module, Tabulated) for module in tabulated.modules()):
        raise InputError(
            "`export.tabulate` is for autodis, autodis_mlp, periodic, plr, pbld, dae and bspline, and this model has "
            "none of them. Remove it."
        )
    return tabulated.eval()


def _table_if_smooth(module: Any, stats: Statistics, points: int) -> nn.Module:
    if as_encoder(module, stats.width).is_smooth:
        return Tabulated(module, stats, points)
    return module


def tabulate_within_tolerance(
    model: ClickModel, shards: Shards, settings: TabulateSettings
) -> tuple[ClickModel, Tabulation]:
    """Return the tabulated model and its errors on validation rows, or raise an error if they are too large."""
    tabulated = tabulate(model, shards.statistics, settings.points)
    errors = _logit_errors(tabulated, model, shards)
    if not errors.max() <= settings.tolerance:  # a NaN fails too
        raise InputError(
            f"A table of {settings.points:,} points moves a logit by up to {errors.max():.3g} on {len(errors):,} "
            f"validation rows, and `export.tabulate.tolerance` is {settings.tolerance:g}. Raise `points`, or export "
            "without tabulation."
        )
    tabulation = Tabulation(
        points=settings.points,
        tolerance=settings.tolerance,
        rows=len(errors),
        max_error=errors.max().item(),
        mean_error=errors.mean().item(),
    )
    return tabulated, tabulation


def _logit_errors(tabulated: ClickModel, model: ClickModel, shards: Shards) -> Tensor:
    epoch = Epoch.plan(shards, "valid", BATCH_SIZE, rank=0, ranks=1, seed=None)
    errors = []
    for packed in islice(epoch.batches(load_reader("arrow")), BATCHES):
        blocks = shards.layout.blocks_of(packed)
        errors.append((served_logits(tabulated, blocks) - served_logits(model, blocks)).abs())
    return torch.cat(errors)
