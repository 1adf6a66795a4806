"""Put the same rows through a bundle and through what was trained, for the audit to judge."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fieldwise.audit.parity import Outputs, compare
from fieldwise.audit.probes import make_probes
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.table import SPLITS, Shards, raw_sample_path, read_sample
from fieldwise.store import storage
from training.export.reference import probabilities, score_tolerance
from training.model.click_model import ClickModel


def compare_bundle(scorer: Scorer, model: ClickModel, shards: Shards) -> pa.Table:
    """A line for each field and for the score, on a sample of every split and on the probes, named in `rows`."""
    stats, layout = shards.statistics, shards.layout
    shards.check_files()
    samples = [read_sample(shards, split) for split in SPLITS if storage.exists(raw_sample_path(shards.table, split))]
    edges = {name: own for part in model.modules() for name, own in getattr(part, "raw_edges", {}).items()}
    probes = make_probes(stats, edges)
    cases = {"probes": (probes, stats.transform(probes), stats.ids(probes))}
    if samples:
        packed = np.concatenate([rows for _, rows in samples])
        raw = pa.concat_tables(rows for rows, _ in samples)
        cases["sample"] = (raw, *layout.inputs_and_ids(packed))

    lines = []
    for name, (raw, inputs, ids) in cases.items():
        trained = Outputs(inputs, ids, probabilities(model, inputs, ids))
        wanted = ["probability", *["inputs"][: stats.width], *["ids"][: len(stats.categorical)]]
        # A graph has no output for a kind of field that the model lacks, and there is nothing to compare then.
        served = replace(trained, **dict(zip(wanted, scorer.run(raw, wanted), strict=True)))
        tolerance = score_tolerance(model, inputs, ids, trained.probability, served.probability)
        compared = compare(stats, trained, served, tolerance)
        lines.append(compared.append_column("rows", [[name] * len(compared)]))
    return pa.concat_tables(lines)
