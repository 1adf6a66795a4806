"""How well a model predicts a set of rows."""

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

    @model_serializer(mode="wrap")
    def _without_unset(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}


class SplitMetrics(Record):
    """A model's metrics on the two held-out splits."""

    valid: Metrics
    test: Metrics

    def by_split(self) -> dict[str, Metrics]:
        return {"valid": self.valid, "test": self.test}
