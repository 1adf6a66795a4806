"""From a trained model to a bundle."""

import math
from collections.abc import Mapping
from typing import Any

from encoders.mixed import parts_of
from fieldwise.audit.probes import make_probes
from fieldwise.serving.bundle import GRAPH, TEST_VECTORS, write_bundle
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from training.export.graph import build_graph
from training.export.reference import probabilities
from training.model.click_model import ClickModel

TEST_ROWS = 128


def export_bundle(model: ClickModel, stats: Statistics, folder: str, lineage: Mapping[str, Any]) -> None:
    files = {GRAPH: build_graph(model, stats), TEST_VECTORS: _test_vectors(model, stats), **stats.to_files()}
    description = {"stats_id": stats.id, "numeric": list(stats.numeric), "categorical": list(stats.categorical)}
    hashed = [name for name, field in stats.categorical.items() if field.buckets]
    outputs = {"hashed": hashed, "embeddings": _vector_names(model, stats), "dim": model.shape.dim, "tabulation": None}
    write_bundle(folder, files, description | outputs | dict(lineage))


def _vector_names(model: ClickModel, stats: Statistics) -> list[str]:
    """The field of each of the graph's `embeddings`. An encoder that pools its fields gives numbered vectors."""
    fields, names = list(stats.numeric), list[str]()
    for encoder, places in parts_of(model.encoder, stats.width):
        count = getattr(encoder, "outputs", len(places))
        names += [fields[places[n]] if count == len(places) else f"pooled_{len(names) + n}" for n in range(count)]
    return [*names, *stats.categorical]


def _test_vectors(model: ClickModel, stats: Statistics) -> bytes:
    """Synthetic rows, so that a bundle carries no one's record, with the trained model's own answers."""
    rows = make_probes(stats).slice(0, TEST_ROWS)
    columns = {
        name: [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]
        for name, values in rows.to_pydict().items()
    }
    answers = probabilities(model, stats.transform(rows), stats.ids(rows))
    return storage.to_json(
        {"rows": columns, "probability": [p if math.isfinite(p) else None for p in answers.tolist()]}
    )
