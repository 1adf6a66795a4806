"""The categorical kind of field: one category a row, which reaches the model as an id."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.blocks import IDS
from fieldwise.data.categories import Tokens
from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import Distribution, FieldKind, PlanOptions, Probes
from fieldwise.data.kinds.categorical.drift import categorical_drift, drift_vocabulary
from fieldwise.data.kinds.categorical.feed import CategoricalFeeder
from fieldwise.data.kinds.categorical.fitting import PlannedCategorical, plan_categorical, warn_of_undeclared_markers
from fieldwise.data.kinds.categorical.graph import add_categorical_nodes
from fieldwise.data.kinds.categorical.probes import categorical_distribution, categorical_probes
from fieldwise.data.kinds.categorical.vocabulary import CategoricalDescription, Vocabulary
from fieldwise.data.kinds.graph_builder import GraphBuilder
from fieldwise.stats.drift_measures import FieldSample, Measure
from fieldwise.stats.summary import Summary

ID = "id"  # the only view of a categorical field


class CategoricalKind(FieldKind[Vocabulary]):
    name = "categorical"
    planned_type = PlannedCategorical
    fitted_type = Vocabulary
    block = IDS
    dtype = "int32"
    feed_dtype = "string"
    views = {ID: pa.int32()}
    block_view = ID
    conventions = {
        "ids": "0 missing or empty, 1 unseen, then the tokens in order, or 2 + murmur3_32(utf8, seed 42) % buckets",
    }

    def plan(self, names: Sequence[str], options: PlanOptions) -> list[PlannedCategorical]:
        return plan_categorical(names, options)

    def tally_key(self, planned: Sequence[PlannedCategorical]) -> list[Any]:
        """Stored keys include this list even when it is empty."""
        return [[(field.name, field.buckets) for field in planned]]

    def warn(self, fields: Mapping[str, Vocabulary]) -> None:
        warn_of_undeclared_markers(fields)

    def load(self, name: str, description: Mapping[str, Any], summaries: Sequence[Summary]) -> Vocabulary:
        stored = CategoricalDescription.model_validate(description)
        return Vocabulary(
            name,
            missing=stored.missing,
            tokens=stored.tokens,
            counts=stored.counts,
            buckets=stored.buckets,
            rows=stored.rows,
            markers=stored.markers,
            forms=stored.forms,
        )

    def id_parts(self, fields: Mapping[str, Vocabulary]) -> list[Any]:
        """The forms are left out, since they come from a sample that depends on how the rows were divided."""
        return [{"name": name, **field.description().model_dump(exclude={"forms"})} for name, field in fields.items()]

    def bundle_lists(self, fields: Mapping[str, Vocabulary]) -> dict[str, list[str]]:
        hashed = [name for name, field in fields.items() if field.buckets]
        return {self.name: list(fields), "hashed": hashed}

    def feeder(self, fields: Mapping[str, Vocabulary]) -> CategoricalFeeder:
        return CategoricalFeeder(fields)

    def add_to_graph(self, graph: GraphBuilder, fields: Mapping[str, Vocabulary]) -> None:
        add_categorical_nodes(graph, fields.values(), raw=self.name, output=self.block)

    def in_one_type(self, field: Vocabulary, column: Column) -> Column:
        return pa.array(field.texts(column), pa.string())

    def view(self, field: Vocabulary, view: str, column: Column) -> Column:
        return pa.array(field.ids(column))

    def probes(self, field: Vocabulary, model_edges: NDArray[np.float64]) -> Probes:
        return categorical_probes(field)

    def distribution(self, field: Vocabulary) -> Distribution:
        return categorical_distribution(field)

    def comparable(self, field: Vocabulary, column: Column) -> Tokens:
        return field.comparable(column)

    def drift_reader(self, field: Vocabulary, sample: FieldSample | None) -> Vocabulary:
        return drift_vocabulary(field, sample)

    def drift_values(self, field: Vocabulary, column: Column) -> NDArray[np.floating]:
        return field.ids(column).astype(np.float64)

    def measure_drift(self, field: Vocabulary, new: Summary, sample: FieldSample | None) -> dict[str, Measure]:
        return categorical_drift(field, new, sample)
