"""A toy kind of field, written against nothing but the base classes: a list of two numbers, each minus its mean."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from fieldwise.data.columns import take_columns
from fieldwise.data.kinds.base import Distribution, FieldKind, FittedField, PlannedField, Probes, Tally
from fieldwise.stats.drift_measures import share_change
from fieldwise.stats.summary import Summary
from fieldwise.store.records import Record
from training.model.embedders.base import Embedder
from training.model.field_axes import carry_rows

PAIRS = pa.list_(pa.float64())


def read_pairs(column):
    return np.array([pair or [None, None] for pair in column.to_pylist()], np.float64).reshape(-1, 2)


class PairDescription(Record):
    count: int
    means: list[float]


@dataclass(frozen=True)
class PairField(FittedField):
    """It is its own rule."""

    name: str
    summaries: list[Summary]
    width = 2

    @property
    def count(self):
        return self.summaries[0].count

    @property
    def means(self):
        return [summary.mean for summary in self.summaries]

    def to_rule(self):
        return self

    def transform(self, column):
        return (read_pairs(column) - self.means).astype(np.float32)

    def description(self):
        return PairDescription(count=self.count, means=self.means)

    def stored_summaries(self):
        return self.summaries

    def continues(self, earlier):
        return isinstance(earlier, PairField) and earlier.means == self.means

    def frozen_to(self, earlier, max_size):
        return earlier if isinstance(earlier, PairField) else self


@dataclass(frozen=True)
class PlannedPair(PlannedField):
    summary_count = 2

    def tally(self, column, rows, positives):
        pairs = read_pairs(column if rows is None else column.take(rows))
        return Tally([Summary.of(numbers, positives) for numbers in pairs.T])

    def fit(self, tally, rows):
        return PairField(self.name, list(tally.summaries))


class PairKind(FieldKind):
    name = "pairs"
    planned_type = PlannedPair
    fitted_type = PairField
    block = "pair_inputs"
    dtype = "float32"
    feed_dtype = "float64"
    views = {"pair": pa.list_(pa.float32())}
    block_view = "pair"

    def plan(self, names, options):
        return [PlannedPair(name) for name in names]

    def load(self, name, description, summaries):
        return PairField(name, list(summaries))

    def feeder(self, fields):
        return lambda rows: np.hstack([read_pairs(column) for column in take_columns(rows, list(fields)).values()])

    def add_to_graph(self, graph, fields):
        means = graph.constant([mean for field in fields.values() for mean in field.means])
        graph.cast(graph.node("Sub", self.name, means), "float32", output=self.block)

    def in_one_type(self, field, column):
        return pa.array(column.to_pylist(), PAIRS)

    def view(self, field, view, column):
        return pa.array(list(field.transform(column)), self.views[view], from_pandas=True)

    def probes(self, field, model_edges):
        return Probes(pa.array([None, [0.0, 1e30], field.means], PAIRS))

    def distribution(self, field):
        return Distribution(pa.array([field.means], PAIRS), [field.count])

    def drift_values(self, field, column):
        return read_pairs(column)[:, 0]

    def measure_drift(self, field, new, sample):
        old = field.summaries[0]
        change = share_change(old.missing, old.count + old.missing, new.missing, new.count + new.missing)
        return {"missing_change": change}


class PairEmbedder(Embedder):
    """Each field has a linear map of its own, and a missing number counts as the mean."""

    def __init__(self, fields, dim):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(len(fields), 2, dim))

    def forward(self, block):
        pairs = torch.where(block.isnan(), 0, block).tanh().unflatten(1, (-1, 2))
        return (pairs[..., None] * self.weight).sum(dim=2)

    def continue_from(self, old, old_keys, keys):
        carry_rows(old.weight, self.weight, old_keys, keys)
