"""When a run validates, on how many rows, and when it stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fieldwise.config.settings import TrainSettings
from training.manifest import Validation

# By default, an epoch has several validations only if there are this many steps and rows between them.
MIN_STEPS_BETWEEN_VALIDATIONS = 2000
MIN_ROWS_BETWEEN_VALIDATIONS = 8_000_000
MAX_VALIDATIONS_PER_EPOCH = 20

# Validations within an epoch read a sample of the validation rows.
TRAIN_ROWS_PER_VALID_ROW = 4  # so that validating takes about a tenth of the time
MIN_INFORMATIVE_ROWS = 20_000  # in the sample; for a binary task, these are the rows of the rarer label

# The default patience is longer on little data, where validation is noisy and an epoch is cheap.
SMALL_DATA_ROWS = 500_000
PATIENCE_EPOCHS = 2
PATIENCE_EPOCHS_ON_SMALL_DATA = 3
MIN_PATIENCE_STEPS = 200  # a few dozen steps show nothing yet
PATIENCE_VALIDATIONS = 3  # if an epoch has several


History = Sequence[Validation]


@dataclass(frozen=True)
class Schedule:
    epochs: int  # at most
    epoch_steps: int
    validate_steps: int  # between two validations; the end of an epoch always has one
    patience_steps: int  # the run stops this long after its best validation

    @classmethod
    def choose(cls, settings: TrainSettings, rows: int, batch_size: int) -> Self:
        """Follow the settings where they are given, and otherwise the number of training rows."""
        epoch_steps = max(math.ceil(rows / batch_size), 1)
        validations = _default_validations_per_epoch(rows, epoch_steps)
        validate_steps = settings.validate_steps or math.ceil(epoch_steps / validations)
        validate_steps = min(validate_steps, epoch_steps)

        if settings.patience_steps:
            patience_steps = settings.patience_steps
        elif settings.patience:
            patience_steps = settings.patience * epoch_steps
        else:
            patience_steps = _default_patience_epochs(rows, batch_size) * epoch_steps
            if validations > 1:  # epochs are long, so do not wait for whole ones
                shorter_patience = max(PATIENCE_VALIDATIONS * validate_steps, epoch_steps // 2)
                patience_steps = min(shorter_patience, patience_steps)
        return cls(settings.epochs, epoch_steps, validate_steps, patience_steps)

    def is_over(self, history: History) -> bool:
        """Return whether the run has used up its epochs or its patience."""
        reached = epochs_reached(history)
        steps_without_gain = round((reached - best_epoch(history)) * self.epoch_steps)
        return reached >= self.epochs or steps_without_gain >= self.patience_steps

    def valid_stride(self, train_rows: int, valid_rows: int, informative_share: float) -> int:
        """Return n, such that a validation reads every n-th row group. It is always the same sample."""
        if self.validate_steps == self.epoch_steps:
            return 1
        affordable_rows = train_rows * self.validate_steps / self.epoch_steps / TRAIN_ROWS_PER_VALID_ROW
        needed_rows = MIN_INFORMATIVE_ROWS / informative_share
        sample_rows = max(affordable_rows, needed_rows)
        return max(int(valid_rows / sample_rows), 1)


def _default_validations_per_epoch(rows: int, epoch_steps: int) -> int:
    validations = min(
        epoch_steps // MIN_STEPS_BETWEEN_VALIDATIONS,
        rows // MIN_ROWS_BETWEEN_VALIDATIONS,
        MAX_VALIDATIONS_PER_EPOCH,
    )
    return max(validations, 1)


def _default_patience_epochs(rows: int, batch_size: int) -> int:
    epochs = PATIENCE_EPOCHS if rows > SMALL_DATA_ROWS else PATIENCE_EPOCHS_ON_SMALL_DATA
    full_steps_per_epoch = max(rows // batch_size, 1)
    return max(epochs, math.ceil(MIN_PATIENCE_STEPS / full_steps_per_epoch))


def epochs_reached(history: History) -> float:
    """Return how far training had come at the latest validation."""
    return history[-1].epoch if history else 0


def best_epoch(history: History) -> float:
    """Return the epoch of the best validation, or 0 if there has been none."""
    if not history:
        return 0
    return max(history, key=_quality).epoch


def epochs_without_gain(history: History) -> int:
    """Count the finished epochs in which no validation was better than all those before the epoch."""
    count = 0
    for epoch in range(1, int(epochs_reached(history)) + 1):
        so_far = [validation for validation in history if validation.epoch <= epoch]
        if best_epoch(so_far) <= epoch - 1:
            count += 1
    return count


def _quality(validation: Validation) -> tuple[float, float]:
    """The main metric decides. The loss breaks ties, because it still improves once an AUC is perfect."""
    sign = 1 if validation.metric.higher_is_better else -1
    return sign * validation.valid_value, -validation.valid_loss
