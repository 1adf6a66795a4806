"""What comes of one cell: its stored figures, or its failure."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from fieldwise.data.tasks import SplitMetrics
from fieldwise.store.manifests import Manifest
from training.manifest import Runtime, Validation


class CellFigures(Manifest):
    """The manifest of a trained cell."""

    metrics: SplitMetrics
    valid_auc_by_part: list[float | None]  # None for a part of the validation rows that has only one label
    epochs: int | float  # up to the best validation
    history: list[Validation]
    runtime: Runtime | None = None  # the earliest manifests do not record it
    seconds: float


@dataclass(frozen=True)
class CellFailure:
    """A failure is not stored, so the next command tries that cell again."""

    error: str


Outcome = CellFigures | CellFailure


def valid_auc(outcome: Outcome) -> float | None:
    return outcome.metrics.valid.auc if isinstance(outcome, CellFigures) else None


def held_out_auc(outcome: Outcome) -> float | None:
    """Return the AUC on the test split, which is shown but decides nothing."""
    return outcome.metrics.test.auc if isinstance(outcome, CellFigures) else None


def finished(outcomes: Iterable[Outcome]) -> list[CellFigures]:
    return [outcome for outcome in outcomes if isinstance(outcome, CellFigures)]


def ranked_score(outcomes: Iterable[Outcome]) -> float:
    """Return what encoders and candidates are ranked by: the mean validation AUC, or 0 if any of the runs failed."""
    return complete_mean(map(valid_auc, outcomes)) or 0.0


def complete_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean, or None if a value is missing: a mean over fewer runs would not be comparable with others."""
    known = []
    for value in values:
        if value is None:
            return None
        known.append(value)
    return fmean(known) if known else None
