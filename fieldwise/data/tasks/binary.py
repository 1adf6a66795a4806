"""The binary task: the chance that a row is positive, such as that of a click."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fieldwise.data.categories import to_choices, to_text
from fieldwise.data.columns import Column
from fieldwise.data.tasks.base import Floats, Labels, Target, Task
from fieldwise.data.tasks.metrics import Metrics
from fieldwise.gates.histogram import histogram_metrics, row_terms

NEGATIVE = 0.0
POSITIVE = 1.0
USUAL_VALUES = {"0": NEGATIVE, "1": POSITIVE, "false": NEGATIVE, "true": POSITIVE, "no": NEGATIVE, "yes": POSITIVE}

# The logit of a probability in this range is finite in float64.
LOWEST_PROBABILITY = 1e-300
HIGHEST_PROBABILITY = 1 - 1e-16


@dataclass(frozen=True)
class BinaryTask(Task):
    """Predicts a probability.

    The label holds `USUAL_VALUES`, unless `positive` and `negative` list others. Both are listed so that a third value
    is an error, and is never taken for a negative.
    """

    kind = "binary"

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()

    @property
    def choices(self) -> dict[str, float]:
        """The label's allowed values, trimmed and in lower case, each with its number."""
        choices = dict.fromkeys(self._normalised(self.negative), NEGATIVE)
        choices.update(dict.fromkeys(self._normalised(self.positive), POSITIVE))
        return choices or USUAL_VALUES

    def _normalised(self, values: tuple[str, ...]) -> list[str]:
        texts = to_text(pa.array(values, pa.string()), self.label).to_pylist()
        return [text.strip().lower() for text in texts]

    @property
    def target(self) -> Target:
        positive = sorted(value for value, number in self.choices.items() if number == POSITIVE)
        if all(USUAL_VALUES.get(value) == POSITIVE for value in positive):
            return Target(self.label)
        return Target(self.label, tuple(positive))

    def read(self, columns: Mapping[str, Column]) -> Labels:
        remedy = "List the label's values under `positive` and `negative`, or leave such rows out with `source.where`."
        return to_choices(columns[self.label], self.label, self.choices, remedy)

    def link(self, logits: Floats) -> Floats:
        """Compute 1 / (1 + exp(-logit)), in a form that cannot overflow."""
        return np.exp(-np.logaddexp(0, -logits))

    def inverse_link(self, predictions: Floats) -> Floats:
        predictions = predictions.clip(LOWEST_PROBABILITY, HIGHEST_PROBABILITY)
        return np.log(predictions) - np.log1p(-predictions)

    def measure(self, predictions: Floats, labels: Floats, weights: Floats) -> Metrics:
        # With one bin for each distinct prediction, the histogram's AUC is exact.
        _, bins = np.unique(predictions, return_inverse=True)
        negative_weights = np.bincount(bins, weights * (1 - labels))
        positive_weights = np.bincount(bins, weights * labels)
        histogram = np.stack([negative_weights, positive_weights], axis=1, dtype=np.float64)
        _, losses, predicted = row_terms(self.inverse_link(predictions), labels, weights)
        return metrics_from_sums(histogram, len(labels), float(losses.sum()), float(predicted.sum()))


def metrics_from_sums(histogram: Floats, rows: float, loss: float, predicted: float) -> Metrics:
    """Compute the binary metrics from the sums that `fieldwise.gates.histogram` defines."""
    return Metrics.model_validate(histogram_metrics(histogram, rows, loss, predicted), from_attributes=True)
