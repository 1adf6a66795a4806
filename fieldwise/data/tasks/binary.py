"""The binary task: the chance that a row is positive, such as that of a click."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from fieldwise.data.categories import to_choices, to_text
from fieldwise.data.columns import Column
from fieldwise.data.tasks.base import Labels, Target, Task
from fieldwise.data.tasks.metrics import AUC, LOG_LOSS
from fieldwise.gates.names import Gate

NEGATIVE = 0.0
POSITIVE = 1.0
USUAL_VALUES = {"0": NEGATIVE, "1": POSITIVE, "false": NEGATIVE, "true": POSITIVE, "no": NEGATIVE, "yes": POSITIVE}


@dataclass(frozen=True)
class BinaryTask(Task):
    """Predicts a probability.

    The label holds `USUAL_VALUES`, unless `positive` and `negative` list others. Both are listed so that a third value
    is an error, and is never taken for a negative.
    """

    kind = "binary"
    main_metric = AUC
    loss_metric = LOG_LOSS
    label_gates = frozenset(
        {Gate.LABEL_RATE, Gate.TRAINING_DATA, Gate.LEAKS, Gate.SKILL, Gate.CALIBRATION, Gate.PROMOTION}
    )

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

    def informative_share(self, mean_label: float) -> float:
        """Return the share of the rarer label."""
        return min(mean_label, 1 - mean_label)
