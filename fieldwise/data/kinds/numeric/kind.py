"""The numeric kind of field: one number a row, which reaches the model centred and as float32."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.blocks import INPUTS
from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import Distribution, FieldKind, PlanOptions, Probes
from fieldwise.data.kinds.graph_builder import GraphBuilder
from fieldwise.data.kinds.numeric.drift import numeric_drift
from fieldwise.data.kinds.numeric.feed import NumericFeeder
from fieldwise.data.kinds.numeric.field import NumericDescription, NumericField
from fieldwise.data.kinds.numeric.fitting import PlannedNumeric, plan_numeric, warn_of_oddities
from fieldwise.data.kinds.numeric.graph import add_numeric_nodes
from fieldwise.data.kinds.numeric.probes import numeric_distribution, numeric_probes
from fieldwise.data.kinds.numeric.stored import load_numeric, numeric_id_parts
from fieldwise.data.kinds.numeric.views import NUMERIC_VIEWS, numeric_view, raw_numbers
from fieldwise.stats.drift_measures import FieldSample, Measure
from fieldwise.stats.summary import Summary


class NumericKind(FieldKind[NumericField]):
    name = "numeric"
    planned_type = PlannedNumeric
    fitted_type = NumericField
    block = INPUTS
    dtype = "float32"
    feed_dtype = "float64"
    reads_numbers = True
    views = NUMERIC_VIEWS
    block_view = "input"
    conventions = {
        "variance": "population",
        "bins": "closed on the right; the first bin is closed on both sides",
        "input": "float32(clip(float64(x) - center, -1e37, 1e37)); NaN where missing",
        "missing": "null, NaN, the infinities, the sentinels and their roundings; replaced by `fill` where that is set",
    }

    def plan(self, names: Sequence[str], options: PlanOptions) -> list[PlannedNumeric]:
        return plan_numeric(names, options)

    def tally_key(self, planned: Sequence[PlannedNumeric]) -> list[Any]:
        """Stored keys include this list even when it is empty."""
        return [[(field.name, asdict(field.missing)) for field in planned]]

    def warn(self, fields: Mapping[str, NumericField]) -> None:
        warn_of_oddities(fields)

    def load(self, name: str, description: Mapping[str, Any], summaries: Sequence[Summary]) -> NumericField:
        (summary,) = summaries
        return load_numeric(name, NumericDescription.model_validate(description), summary)

    def id_parts(self, fields: Mapping[str, NumericField]) -> list[Any]:
        return numeric_id_parts(fields.values())

    def feeder(self, fields: Mapping[str, NumericField]) -> NumericFeeder:
        return NumericFeeder(fields)

    def add_to_graph(self, graph: GraphBuilder, fields: Mapping[str, NumericField]) -> None:
        add_numeric_nodes(graph, [field.rule for field in fields.values()], raw=self.name, output=self.block)

    def in_one_type(self, field: NumericField, column: Column) -> Column:
        return pa.array(raw_numbers(field, column), from_pandas=True).cast(pa.float64())

    def view(self, field: NumericField, view: str, column: Column) -> Column:
        values = numeric_view(field, view, raw_numbers(field, column))
        return pa.array(values, from_pandas=True).cast(self.views[view])  # `from_pandas` turns NaN into null

    def probes(self, field: NumericField, model_edges: NDArray[np.float64]) -> Probes:
        return numeric_probes(field, model_edges)

    def distribution(self, field: NumericField) -> Distribution:
        return numeric_distribution(field)

    def drift_values(self, field: NumericField, column: Column) -> NDArray[np.floating]:
        return field.rule.missing.read(column, field.name)

    def measure_drift(self, field: NumericField, new: Summary, sample: FieldSample | None) -> dict[str, Measure]:
        return numeric_drift(field, new, sample)
