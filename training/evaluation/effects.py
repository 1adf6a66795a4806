"""Partial dependence: how a model's logit changes when one field is set to each of its typical values."""

from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.blocks import IDS, INPUTS
from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import narrow
from fieldwise.shards.layout import Packed, RowLayout
from fieldwise.stats.statistics import Statistics
from training.export.reference import served_logits
from training.model.click_model import ClickModel

# Every value of every field is tried on the same rows, so the work grows with the square of the fields.
# The number of rows is chosen so that the model reads about this many field values in all.
EFFECT_CELLS = 50_000_000
MIN_EFFECT_ROWS = 2
MAX_EFFECT_ROWS = 256

EFFECT_TOKENS = 12  # the most frequent categories of a field that are tried
EFFECT_BINS = 16  # a numeric field is tried at the edges of this many quantile bins
MANY_FIELDS = 1000
EFFECT_BINS_IF_MANY_FIELDS = 4
FIELDS_PER_CALL = 32

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Effect:
    """One field's partial dependence."""

    values: NDArray[Any]  # raw numbers, with NaN last for missing; or ids
    log_odds: Floats  # the mean over the rows with the field set to each value, centred on the train rows' mean
    strength: float  # the standard deviation of `log_odds` over the train rows


class Trial(NamedTuple):
    """The values to try for one field."""

    field: str
    block: str
    column: int  # within the block
    values: NDArray[Any]  # as `Effect` shows them
    encoded: NDArray[Any]  # as the block holds them
    train_rows: NDArray[Any]  # how many train rows each value stands for


def field_effects(model: ClickModel, stats: Statistics, layout: RowLayout, sample: Packed) -> dict[str, Effect]:
    """Measure the effect of every field that has more than one value, on some of the rows of `sample`."""
    trials = _trials(stats)
    rows = _affordable_rows(sample, trials)
    varying = [trial for trial in trials if len(trial.values) > 1]

    effects = {}
    for group in batched(varying, FIELDS_PER_CALL):
        changed_rows = np.concatenate([_with_each_value(rows, trial, layout) for trial in group])
        logits = served_logits(model, layout.blocks_of(changed_rows))
        means = logits.view(-1, len(rows)).mean(dim=1).nan_to_num(nan=0, posinf=0, neginf=0)
        means_by_field = means.split([len(trial.values) for trial in group])
        for trial, field_means in zip(group, means_by_field, strict=True):
            effects[trial.field] = _effect(trial, field_means.numpy())
    return effects


def _trials(stats: Statistics) -> list[Trial]:
    bins = EFFECT_BINS if stats.width <= MANY_FIELDS else EFFECT_BINS_IF_MANY_FIELDS
    trials = []
    for column, (name, field) in enumerate(stats.numeric.items()):
        values, train_rows = _typical_values(field, bins)
        trials.append(Trial(name, INPUTS, column, values, narrow(values, field.center), train_rows))
    for column, (name, vocabulary) in enumerate(stats.categorical.items()):
        ids, train_rows = _common_ids(vocabulary)
        trials.append(Trial(name, IDS, column, ids, ids, train_rows))
    return trials


def _typical_values(field: NumericField, bins: int) -> tuple[Floats, NDArray[Any]]:
    """Return values that the field really has, one near each quantile edge, and the train rows nearest to each."""
    summary = field.summary
    values = summary.values
    if field.varies:
        values = values[np.unique(np.searchsorted(values, field.edges(bins)))]
    midpoints = (values[1:] + values[:-1]) / 2
    nearest = np.searchsorted(midpoints, summary.values)
    train_rows = np.bincount(nearest, summary.counts, len(values))
    if summary.missing:
        return np.append(values, np.nan), np.append(train_rows, summary.missing)
    return values, train_rows


def _common_ids(vocabulary: Vocabulary) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the ids of the most frequent categories, of unseen ones and of missing, with the train rows of each."""
    if vocabulary.buckets:  # a hashed field has no known values to try
        return np.empty(0, np.int64), np.empty(0, np.int64)
    frequent = vocabulary.counts[:EFFECT_TOKENS]
    unseen = vocabulary.rows - vocabulary.missing - sum(vocabulary.counts)
    ids = np.array([*range(FIRST_ID, FIRST_ID + len(frequent)), UNSEEN_ID, MISSING_ID])
    train_rows = np.array([*frequent, unseen, vocabulary.missing])
    occurs = train_rows > 0
    return ids[occurs], train_rows[occurs]


def _affordable_rows(sample: Packed, trials: list[Trial]) -> Packed:
    """Choose evenly spaced rows, as many as `EFFECT_CELLS` allows."""
    cells_per_row = len(trials) * sum(len(trial.values) for trial in trials)
    count = max(EFFECT_CELLS // max(cells_per_row, 1), MIN_EFFECT_ROWS)
    count = min(count, MAX_EFFECT_ROWS, len(sample))
    return sample[np.linspace(0, len(sample) - 1, count).astype(int)]


def _with_each_value(rows: Packed, trial: Trial, layout: RowLayout) -> Packed:
    """Repeat `rows` once for each of the trial's values, with the field set to that value."""
    repeated = np.tile(rows, (len(trial.values), 1))
    block = layout.blocks_of(repeated)[trial.block]  # a view
    block[:, trial.column] = trial.encoded.repeat(len(rows))
    return repeated


def _effect(trial: Trial, mean_logits: Floats) -> Effect:
    centred = mean_logits - np.average(mean_logits, weights=trial.train_rows)
    variance = float(np.average(centred**2, weights=trial.train_rows))
    return Effect(trial.values, centred, strength=variance**0.5)
