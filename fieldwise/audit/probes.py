"""Synthetic rows for a model's fields. They hold no one's record, so they may be stored anywhere."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Column
from fieldwise.data.kinds.base import LAST_PROBE_ROWS, Probes
from fieldwise.stats.statistics import Statistics

MIN_ROWS = 512


def make_probes(stats: Statistics, model_edges: Mapping[str, NDArray[np.float64]] | None = None) -> pa.Table:
    """Return rows at the values where two implementations of the preprocessing are most likely to differ.

    `model_edges` has, by field, the raw values at which the model's encoder changes bin.
    """
    model_edges = model_edges or {}
    probes = {}
    for name, field in stats.fitted.items():
        probes[name] = stats.kind_of(name).probes(field, model_edges.get(name, np.empty(0)))
    most_values = max(len(field_probes.values) for field_probes in probes.values())
    rows = max(MIN_ROWS, most_values) + LAST_PROBE_ROWS
    generator = np.random.default_rng(0)
    return pa.table({name: _probe_column(field_probes, rows, generator) for name, field_probes in probes.items()})


def _probe_column(probes: Probes, rows: int, generator: np.random.Generator) -> Column:
    last_rows = probes.values[:0] if probes.last_rows is None else probes.last_rows
    indices = np.resize(np.arange(len(probes.values)), rows - len(last_rows))
    return pa.concat_arrays([probes.values.take(generator.permutation(indices)), last_rows])


def typical_rows(stats: Statistics, rows: int) -> pa.Table:
    """Return rows in which each field is drawn, independently, from its distribution in the train rows."""
    generator = np.random.default_rng(0)
    columns = {}
    for name, field in stats.fitted.items():
        values, counts = stats.kind_of(name).distribution(field)
        shares = np.divide(counts, np.sum(counts))
        columns[name] = values.take(generator.choice(len(values), rows, p=shares))
    return pa.table(columns)
