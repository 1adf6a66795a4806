"""How well a model predicts a set of rows."""

from dataclasses import dataclass
from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from fieldwise.store.records import Record


class Metrics(Record):
    """The metrics of one task on one set of rows.

    A task sets the metrics that it has, and the others are left out of the JSON. A metric that is set to None is
    undefined for these rows, as AUC is when all of them have the same label.
    """

    rows: int
    auc: float | None = None
    logloss: float | None = None
    normalized_entropy: float | None = None
    predicted_over_observed: float | None = None
    gauc: float | None = None  # set if the config has `metrics.group`
    slices: dict[str, dict[str, "Metrics"]] = {}  # by column, and then by the column's value
    tasks: dict[str, "Metrics"] = {}  # by name, if the model has several; the fields above are then the main task's

    @model_serializer(mode="wrap")
    def _without_unset(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}


@dataclass(frozen=True)
class Metric:
    """One of the numbers in `Metrics`."""

    key: str  # the name of its field
    title: str  # as a sentence spells it
    higher_is_better: bool

    def value_in(self, metrics: Metrics) -> float:
        value: float | None = getattr(metrics, self.key)
        assert value is not None, f"Training refuses validation rows whose {self.title} is undefined."
        return value


AUC = Metric("auc", "AUC", higher_is_better=True)
LOG_LOSS = Metric("logloss", "log loss", higher_is_better=False)


class SplitMetrics(Record):
    """A model's metrics on the two held-out splits."""

    valid: Metrics
    test: Metrics

    def by_split(self) -> dict[str, Metrics]:
        return {"valid": self.valid, "test": self.test}
