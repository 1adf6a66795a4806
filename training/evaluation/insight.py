"""What the report shows of a trained model: its calibration, and what it has learnt about each field."""

from typing import NamedTuple

import numpy as np

from encoders.interface import Encoding
from encoders.mixed import encoder_parts
from fieldwise.shards.table import Shards, first_rows
from training.evaluation.effects import Effect, Floats, field_effects
from training.export.reference import predictions
from training.model.click_model import ClickModel

# The sample of validation rows is limited both in its 32-bit words and in its rows.
MAX_SAMPLE_WORDS = 20_000_000
MAX_SAMPLE_ROWS = 200_000
CALIBRATION_BINS = 20
TINY_WEIGHT = 1e-300  # avoids dividing by zero if no row has any weight


class Calibration(NamedTuple):
    """The mean prediction and the mean label, in bins of equal weight by rising prediction."""

    predicted: Floats
    observed: Floats


class Insight:
    """Examines a model on a sample of the validation rows."""

    def __init__(self, model: ClickModel, shards: Shards) -> None:
        self.model = model
        self.stats = shards.statistics
        self.layout = shards.layout
        self.rows = first_rows(shards, "valid", min(MAX_SAMPLE_WORDS // self.layout.words, MAX_SAMPLE_ROWS))

    def calibration(self) -> Calibration:
        predicted = predictions(self.model, self.layout.blocks_of(self.rows))
        labels, weights = self.layout.labels_and_weights(self.rows)
        order = np.argsort(predicted)
        sorted_weights = weights[order].astype(np.float64)

        weight_below = sorted_weights.cumsum() - sorted_weights / 2
        bins = (weight_below / max(sorted_weights.sum(), TINY_WEIGHT) * CALIBRATION_BINS).astype(int)
        bin_weights = np.bincount(bins, sorted_weights)
        is_filled = bin_weights > 0

        def mean_by_bin(values: np.ndarray) -> Floats:
            sums = np.bincount(bins, sorted_weights * values[order])
            return sums[is_filled] / bin_weights[is_filled]

        return Calibration(mean_by_bin(predicted), mean_by_bin(labels))

    def effects(self) -> dict[str, Effect]:
        """Return the partial dependence of each field that has more than one value."""
        return field_effects(self.model, self.stats, self.layout, self.rows)

    def encodings(self) -> dict[str, Encoding]:
        """Return how each numeric field is divided up, for the encoders that have something to show."""
        all_names = list(self.stats.numeric)
        encodings: dict[str, Encoding] = {}
        for part in encoder_parts(self.model.encoder, self.stats.width):
            names = [all_names[column] for column in part.columns]
            described = part.encoder.describe_fields(self.stats.select(names))
            encodings.update(zip(names, described, strict=False))
        return encodings
