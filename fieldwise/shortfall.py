"""How much worse a candidate is than the current model, alone and together with the releases before it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fieldwise.paired import Difference

# Two metrics are tested every night, each alone and as a sum, and a model as good as the last should pass them all.
LEVEL = 0.99
METRICS = ("auc", "logloss")


@dataclass(frozen=True)
class Comparison:
    """The candidate and the current model on the same rows."""

    candidate: dict[str, Any]
    current: dict[str, Any]
    differences: dict[str, Difference]  # by metric, the candidate's less the current model's
    lost_fields: list[str]  # the current model's fields that the rows lacked

    def loss(self, metric: str) -> Difference:
        """Positive if the candidate is worse: the drop in AUC, or the rise in log loss as a share of it."""
        return self.differences[metric].times(-1 if metric == "auc" else 1 / self.current["logloss"])

    def total_loss(self, metric: str, shortfall: Mapping[str, Mapping[str, float]]) -> Difference:
        """With the current release's `shortfall`."""
        return self.loss(metric) + Difference(**shortfall.get(metric, {}))

    def shortfall_after(self, shortfall: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
        """What the candidate's release records. A sum ends once gains have made up for its losses."""
        totals = {metric: self.total_loss(metric, shortfall) for metric in METRICS}
        return {metric: asdict(total) for metric, total in totals.items() if total.value > 0}
