"""A bundle's metrics on labelled rows, from their raw values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from fieldwise.bundle import Bundle
from fieldwise.columns import to_weights
from fieldwise.histogram import FINE_BINS, logit_bins, metrics_of, row_terms
from fieldwise.label import Label
from pipelines.scan import Batches, Table
from pipelines.scoring import BundleOnWorkers

_SUMS = ("negative", "positive", "rows", "loss", "predicted")
_LINES = pa.schema([("bin", pa.int64()), *((name, pa.float64()) for name in _SUMS)])


def evaluate_bundle(table: Table, bundle: Bundle, label: Label, weight: str | None) -> dict[str, Any]:
    """A field that the table has lost counts as missing, as it would in production."""
    stats, shared = bundle.statistics, BundleOnWorkers.of(bundle)
    fields, present = stats.fields, set(table.columns)
    positives = stats.positives or 1
    typical = float(np.log(positives / max(stats.rows - positives, 1)))

    def count(_: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            rows = {name: block[name] if name in present else pa.nulls(len(block), pa.string()) for name in fields}
            scores = shared.load().predict(rows).clip(1e-300, 1 - 1e-16)
            logits, labels = np.log(scores) - np.log1p(-scores), label.read(block).astype(np.float64)
            weights = to_weights(block[weight], weight).astype(np.float64) if weight else np.ones(len(block))
            bins, places = np.unique(logit_bins(logits - typical, FINE_BINS), return_inverse=True)
            terms = (weights * (1 - labels), weights * labels, *row_terms(logits, labels, weights))
            yield pa.record_batch([bins, *(np.bincount(places, term) for term in terms)], schema=_LINES)

    scan = table.scan(
        [*(name for name in fields if name in present), label.name, *filter(None, [weight])], stats.numeric
    )
    summed = scan.map(count, _LINES).groupBy("bin").agg(*(F.sum(name).alias(name) for name in _SUMS))
    lines = summed.toArrow().sort_by("bin")
    negative, positive, *totals = (lines[name].to_numpy() for name in _SUMS)
    return metrics_of(np.stack([negative, positive], axis=1), *(float(own.sum()) for own in totals))
