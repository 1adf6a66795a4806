"""Synthetic rows at the values where two implementations of the preprocessing are most likely to part."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.vocabulary import Vocabulary

MIN_ROWS = 512
WILD_VALUES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e-40, 1e30, -1e30, 1e39, -1e39, 1e300, -1e300)
AWKWARD_TOKENS = (
    None,
    "",
    " ",
    "None",
    "nan",
    "7",
    "7.0",
    "-7.00",
    "7.5",
    "007",
    " 7.0 ",
    " two  words ",
    "\ttab\n",
    "00",
    "True",
    "FALSE",
    "never seen \u00e9\u4e16",
)


def make_probes(stats: Statistics, model_edges: Mapping[str, NDArray[np.float64]] | None = None) -> pa.Table:
    """Edges and their neighbours, missing values and odd categories; the last rows are wild in every field."""
    generator, own = np.random.default_rng(0), model_edges or {}
    values = {name: _numbers(field, own.get(name, np.empty(0))) for name, field in stats.numeric.items()}
    rows = max([MIN_ROWS, *map(len, values.values())])
    numeric = {
        name: np.concatenate([generator.permutation(np.resize(numbers, rows)), WILD_VALUES])
        for name, numbers in values.items()
    }
    categorical = {
        name: pa.array(generator.permutation(np.resize(_tokens(field), rows + len(WILD_VALUES))), pa.string())
        for name, field in stats.categorical.items()
    }
    return pa.table(numeric | categorical)


def typical_rows(stats: Statistics, rows: int) -> pa.Table:
    """Each field drawn from its own distribution in the train rows."""
    generator, columns = np.random.default_rng(0), {}

    def draw(values: NDArray[Any], counts: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
        return generator.choice(values, rows, p=np.divide(counts, np.sum(counts)))

    for name, field in stats.numeric.items():
        summary = field.summary
        columns[name] = pa.array(draw(np.append(summary.values, np.nan), np.append(summary.counts, summary.missing)))
    for name, own in stats.categorical.items():
        tokens = np.array([*own.tokens, "unseen"], object)
        columns[name] = pa.array(draw(tokens, [*own.counts, own.rows - sum(own.counts)]), pa.string())
    return pa.table(columns)


def _numbers(field: NumericField, model_edges: NDArray[np.float64]) -> NDArray[np.float64]:
    edges = np.union1d(field.bucket_edges, model_edges)
    narrowed = edges.clip(-1e38, 1e38).astype(np.float32)
    neighbours = [np.nextafter(values, side) for values in (edges, narrowed) for side in (-np.inf, np.inf)]
    beyond = [edges[:1] - field.scale, edges[-1:] + field.scale]
    return np.concatenate(
        [[np.nan, field.center, *field.rule.missing.markers()], *beyond, edges, narrowed, *neighbours]
    )


def _tokens(field: Vocabulary) -> NDArray[np.object_]:
    known = [*field.markers, *field.tokens[:100], *field.tokens[-100:]]
    return np.array(
        [*AWKWARD_TOKENS, *known, *(f" {token} " for token in known[:10]), *(f"{token}.0" for token in known[:10])],
        dtype=object,
    )
