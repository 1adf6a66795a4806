"""A candidate and a released model, measured on the same rows."""

from typing import Self

from fieldwise.gates.histogram import Floats
from fieldwise.gates.paired import Difference, Measured, PairedMetrics
from fieldwise.store.records import Record

METRICS = ("auc", "logloss")
# The level of the confidence intervals. It is high because every night tests two metrics, each alone and summed over
# releases, and a model that is as good as the last one should pass all four tests.
LEVEL = 0.99


class Comparison(Record):
    """Both models' metrics, and how they differ."""

    candidate: PairedMetrics
    current: PairedMetrics
    differences: dict[str, Difference]  # by metric: the candidate's value minus the release's
    lost_fields: list[str]  # the release's fields that the rows lacked

    @classmethod
    def of(
        cls, candidate_scores: Floats, current_scores: Floats, labels: Floats, weights: Floats, lost_fields: list[str]
    ) -> Self:
        """Compare two models' scores of the same rows. Both labels must have some weight."""
        candidate = Measured.of(candidate_scores, labels, weights)
        current = Measured.of(current_scores, labels, weights)
        return cls(
            candidate=candidate.metrics,
            current=current.metrics,
            differences=candidate.minus(current),
            lost_fields=lost_fields,
        )

    def loss(self, metric: str) -> Difference:
        """Return how much worse the candidate is: the drop in AUC, or the relative rise in log loss."""
        difference = self.differences[metric]
        if metric == "auc":
            return difference.times(-1)
        return difference.times(1 / self.current.logloss)
