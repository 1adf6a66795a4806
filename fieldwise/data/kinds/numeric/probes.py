"""Synthetic values of a numeric field."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.kinds.base import Distribution, Probes
from fieldwise.data.kinds.numeric.field import NumericField

WILD_VALUES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e-40, 1e30, -1e30, 1e39, -1e39, 1e300, -1e300)
_FLOAT32_RANGE = 1e38


def numeric_probes(field: NumericField, model_edges: NDArray[np.float64]) -> Probes:
    """Return missing values, values outside the range, and each edge with its neighbours in float64 and float32."""
    edges = np.union1d(field.bucket_edges, model_edges)
    float32_edges = edges.clip(-_FLOAT32_RANGE, _FLOAT32_RANGE).astype(np.float32)
    values = np.concatenate(
        [
            [np.nan, field.center, *field.rule.missing.markers()],
            edges[:1] - field.scale,
            edges[-1:] + field.scale,
            edges,
            float32_edges,
            np.nextafter(edges, -np.inf),
            np.nextafter(edges, np.inf),
            np.nextafter(float32_edges, -np.inf),
            np.nextafter(float32_edges, np.inf),
        ]
    )
    return Probes(pa.array(values), last_rows=pa.array(WILD_VALUES))


def numeric_distribution(field: NumericField) -> Distribution:
    summary = field.summary
    return Distribution(pa.array(np.append(summary.values, np.nan)), np.append(summary.counts, summary.missing))
