"""From a trained model to a bundle."""

import math
from typing import Any

from encoders.mixed import encoder_parts
from fieldwise.audit.probes import make_probes
from fieldwise.data.kinds.registry import KINDS
from fieldwise.serving.bundle import GRAPH, PROBABILITY, TEST_VECTORS, BundleManifest, Lineage, Tabulation, write_bundle
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from training.export.graph import build_graph
from training.export.reference import predictions
from training.model.click_model import ClickModel

TEST_ROWS = 128


def export_bundle(
    model: ClickModel,
    stats: Statistics,
    folder: str,
    lineage: Lineage | None = None,
    tabulation: Tabulation | None = None,
) -> None:
    """Write a bundle to `folder`. If the model was tabulated, `tabulation` says how."""
    lineage = lineage or Lineage()
    files = {GRAPH: build_graph(model, stats), TEST_VECTORS: _test_vectors(model, stats), **stats.to_files()}
    field_lists: dict[str, Any] = {}
    for kind in KINDS:
        field_lists.update(kind.bundle_lists(stats.of_kind(kind)))
    manifest = BundleManifest(
        stats_id=stats.id,
        embeddings=_vector_names(model, stats),
        dim=model.shape.dim,
        tabulation=tabulation,
        trained=lineage.trained,
        model=lineage.model,
        metrics=lineage.metrics,
        files=sorted(files),
        **field_lists,
    )
    write_bundle(folder, files, manifest)


def _vector_names(model: ClickModel, stats: Statistics) -> list[str]:
    """Name each vector of the graph's `embeddings` after its field. Vectors that pool several fields are numbered."""
    numeric_fields = list(stats.numeric)
    names: list[str] = []
    for part in encoder_parts(model.encoder, stats.width):
        outputs = part.encoder.outputs
        if outputs == len(part.columns):
            names += [numeric_fields[column] for column in part.columns]
        else:
            first = len(names)
            names += [f"pooled_{number}" for number in range(first, first + outputs)]
    return [*names, *stats.categorical, *stats.further]


def _test_vectors(model: ClickModel, stats: Statistics) -> bytes:
    """Return rows with the trained model's answers. They are synthetic, so that a bundle carries no one's record."""
    rows = make_probes(stats).slice(0, TEST_ROWS)
    answers = predictions(model, stats.blocks(rows))
    return storage.to_json({"rows": _for_json(rows.to_pydict()), PROBABILITY: _for_json(answers.tolist())})


def _for_json(value: Any) -> Any:
    """Replace NaN and the infinities, which JSON cannot hold, with None."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
