"""When a run validates, on how many rows, and when it stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from fieldwise.config.settings import TrainSettings

# Between two validations within an epoch, by default.
LEAST_STEPS, LEAST_ROWS = 2000, 8_000_000
MOST_VALIDATIONS = 20  # an epoch
TRAIN_ROWS_PER_VALID_ROW = 4  # so that validating takes about a tenth of the time
LEAST_OF_A_LABEL = 20_000  # in a sample of the validation rows


class Validation(TypedDict):
    epoch: float  # a whole number at the end of an epoch; 1.5 is the middle of the second
    train_logloss: float  # since the validation before
    valid_auc: float
    valid_logloss: float


History = Sequence[Any]  # TRANSITIONAL: dicts or records


@dataclass(frozen=True)
class Schedule:
    epochs: int
    epoch_steps: int
    validate_steps: int
    patience_steps: int

    @classmethod
    def choose(cls, settings: TrainSettings, rows: int, batch_size: int) -> Self:
        epoch_steps = max(math.ceil(rows / batch_size), 1)
        validations = min(max(min(epoch_steps // LEAST_STEPS, rows // LEAST_ROWS), 1), MOST_VALIDATIONS)
        validate_steps = min(settings.validate_steps or math.ceil(epoch_steps / validations), epoch_steps)

        # On little data, validation AUC is noisy and an epoch is cheap. A few dozen steps show nothing yet.
        patience_epochs = max(2 if rows > 500_000 else 3, math.ceil(200 / max(rows // batch_size, 1)))
        patience_steps = (settings.patience or patience_epochs) * epoch_steps
        if validations > 1 and not settings.patience:
            patience_steps = min(max(3 * validate_steps, epoch_steps // 2), patience_steps)
        return cls(settings.epochs, epoch_steps, validate_steps, settings.patience_steps or patience_steps)

    def is_over(self, history: History) -> bool:
        reached = epochs_reached(history)
        steps_without_gain = round((reached - best_epoch(history)) * self.epoch_steps)
        return reached >= self.epochs or steps_without_gain >= self.patience_steps

    def valid_stride(self, train_rows: int, valid_rows: int, positive_rate: float) -> int:
        """Validations within an epoch read one row group in this many, and always the same ones."""
        if self.validate_steps == self.epoch_steps:
            return 1
        affordable = train_rows * self.validate_steps / self.epoch_steps / TRAIN_ROWS_PER_VALID_ROW
        needed = LEAST_OF_A_LABEL / min(positive_rate, 1 - positive_rate)
        return max(int(valid_rows / max(affordable, needed)), 1)


def epochs_reached(history: History) -> float:
    return dict(history[-1])["epoch"] if history else 0


def best_epoch(history: History) -> float:
    """By validation AUC, and among equals by log loss, which still improves once the ranking is perfect."""
    if not history:
        return 0
    return max(map(dict, history), key=lambda found: (found["valid_auc"], -found["valid_logloss"]))["epoch"]


def epochs_without_gain(history: History) -> int:
    """Among the finished ones."""
    setbacks = 0
    for epoch in range(1, int(epochs_reached(history)) + 1):
        so_far = [found for found in history if dict(found)["epoch"] <= epoch]
        setbacks += best_epoch(so_far) <= epoch - 1
    return setbacks
