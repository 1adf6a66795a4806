"""What a trained model has learnt about each field, and how well its probabilities are calibrated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from encoders.autodis import SoftBuckets
from encoders.binning import as_inputs, warp_values
from encoders.buckets import Quantile
from encoders.mixed import parts_of
from encoders.piecewise import Deer, Interpolating
from fieldwise.shards.table import Shards, first_rows
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import narrow
from fieldwise.stats.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary
from training.export.reference import logits
from training.model.click_model import ClickModel

CALIBRATION_CELLS, CALIBRATION_BINS = 20_000_000, 20
# Every value of every field is tried on the same rows, so the work grows with the square of the fields.
EFFECT_CELLS, EFFECT_ROWS = 50_000_000, (2, 256)
EFFECT_BINS, EFFECT_TOKENS = 16, 12
MANY_FIELDS, BINS_IF_MANY = 1000, 4
FIELDS_AT_ONCE = 32
CURVE_BINS = 32

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Effect:
    """Partial dependence: the mean log odds of some validation rows with the field set to each value, centred."""

    values: Any  # raw numbers, with NaN last for missing; or ids
    log_odds: Floats
    strength: float  # the deviation of `log_odds` over the train rows


@dataclass(frozen=True)
class Encoding:
    """In raw units."""

    edges: Floats | None = None
    learnt_edges: Floats | None = None
    weights_at: Floats | None = None
    weights: Floats | None = None  # (values, soft buckets)


class Insight:
    def __init__(self, model: ClickModel, shards: Shards) -> None:
        self.model, self.stats, self.layout = model, shards.statistics, shards.layout
        self.rows = first_rows(shards, "valid", CALIBRATION_CELLS // max(self.layout.words, 100))

    def calibration(self) -> tuple[Floats, Floats]:
        """The predicted and the observed rate, in bins of equal weight."""
        predicted = logits(self.model, *self.layout.inputs_and_ids(self.rows)).sigmoid().numpy()
        order = np.argsort(predicted)
        labels, weights = (own[order].astype(np.float64) for own in self.layout.labels_and_weights(self.rows))
        bins = ((weights.cumsum() - weights / 2) / max(weights.sum(), 1e-300) * CALIBRATION_BINS).astype(int)
        total, *sums = (np.bincount(bins, weights * own) for own in (1, predicted[order], labels))
        return sums[0][total > 0] / total[total > 0], sums[1][total > 0] / total[total > 0]

    def effects(self) -> dict[str, Effect]:
        stats = self.stats
        bins = EFFECT_BINS if stats.width <= MANY_FIELDS else BINS_IF_MANY
        tried = {name: _numeric_values(field, bins) for name, field in stats.numeric.items()}
        tried |= {name: _common_ids(field) for name, field in stats.categorical.items()}
        cells = len(tried) * sum(len(values) for values, _ in tried.values())
        count = min(int(np.clip(EFFECT_CELLS // max(cells, 1), *EFFECT_ROWS)), len(self.rows))
        rows = self.rows[np.linspace(0, len(self.rows) - 1, count).astype(int)]
        varying = [(place, name) for place, name in enumerate(tried) if len(tried[name][0]) > 1]
        effects = {}
        for start in range(0, len(varying), FIELDS_AT_ONCE):
            group = varying[start : start + FIELDS_AT_ONCE]
            trials = [self._with_each_value(rows, place, name, tried[name][0]) for place, name in group]
            inputs, ids = (np.concatenate(part) for part in zip(*trials, strict=True))
            log_odds = logits(self.model, inputs, ids).view(-1, count).mean(dim=1).nan_to_num(0, 0, 0)
            by_field = log_odds.split([len(tried[name][0]) for _, name in group])
            for (_, name), means in zip(group, by_field, strict=True):
                values, shares = tried[name]
                centred = means.numpy() - np.average(means.numpy(), weights=shares)
                effects[name] = Effect(values, centred, float(np.average(centred**2, weights=shares)) ** 0.5)
        return effects

    def _with_each_value(
        self, rows: NDArray[np.int32], place: int, name: str, values: NDArray[Any]
    ) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """The inputs and ids of `rows`, once for each of a field's values."""
        inputs, ids = self.layout.inputs_and_ids(np.tile(rows, (len(values), 1)))
        if name in self.stats.numeric:
            inputs[:, place] = narrow(values, self.stats[name].center).repeat(len(rows))
        else:
            ids[:, place - self.stats.width] = values.repeat(len(rows))
        return inputs, ids

    def encodings(self) -> dict[str, Encoding]:
        names, found = list(self.stats.numeric), dict[str, Encoding]()
        for encoder, places in parts_of(self.model.encoder, self.stats.width):
            own = self.stats.select([names[place] for place in places])
            found |= dict(zip(own.numeric, _encodings(encoder, own), strict=False))
        return found


def _numeric_values(field: NumericField, bins: int) -> tuple[Floats, NDArray[Any]]:
    """Values to try, and the train rows that each stands for."""
    summary, values = field.summary, field.summary.values
    if field.varies:
        values = values[np.unique(np.searchsorted(values, field.edges(bins)))]
    nearest = np.searchsorted((values[1:] + values[:-1]) / 2, summary.values)
    rows = np.bincount(nearest, summary.counts, len(values))
    return (np.append(values, np.nan), np.append(rows, summary.missing)) if summary.missing else (values, rows)


def _common_ids(field: Vocabulary) -> tuple[NDArray[Any], NDArray[Any]]:
    """A hashed field has no known values to try."""
    counts = np.array([*field.counts[:EFFECT_TOKENS], field.rows - field.missing - sum(field.counts), field.missing])
    ids = np.array([*range(FIRST_ID, FIRST_ID + len(counts) - 2), UNSEEN_ID, MISSING_ID])
    kept = (counts > 0) & (not field.buckets)
    return ids[kept], counts[kept]


def _encodings(encoder: nn.Module, stats: Statistics) -> Iterator[Encoding]:
    fields = list(stats.numeric.values())
    if isinstance(encoder, SoftBuckets):
        values = [field.edges(CURVE_BINS) for field in fields]
        with torch.no_grad():
            weights = encoder.bucket_weights(as_inputs(stats, values)).double().numpy()
        yield from (Encoding(weights_at=own, weights=weights[: len(own), place]) for place, own in enumerate(values))
    elif isinstance(encoder, Interpolating | Quantile):
        values = [field.summary.values if field.count else np.zeros(1) for field in fields]
        edges = [encoder.bins.edges]
        if isinstance(encoder, Deer):
            edges = [encoder.edges(learnt).detach() for learnt in (False, True)]
        for place, warped in enumerate(warp_values(stats, encoder.scaling, values)):
            real = int(encoder.bins.last[place]) + 2
            # The scaling is increasing, so the train values' own images undo it.
            yield Encoding(*(np.interp(own[place, :real].numpy(), warped, values[place]) for own in edges))
