"""TRANSITIONAL: use training.evaluation.accumulator and training.evaluation.binary_metrics."""

from typing import Any

from training.engines import Engine
from training.evaluation.accumulator import ScoredRows
from training.evaluation.binary_metrics import BinaryAccumulator

__all__ = ["Metrics", "ScoredRows"]


class Metrics(BinaryAccumulator):
    def result(self, engine: Engine) -> Any:
        return super().result(engine).to_document()
