"""Put the same rows through a bundle and through the trained model, for the parity audit to judge."""

import numpy as np
import pyarrow as pa

from encoders.interface import encoders_in
from fieldwise.audit.parity import PROBES, SAMPLE, FieldParity, Outputs, compare
from fieldwise.audit.probes import make_probes
from fieldwise.data.blocks import Blocks
from fieldwise.data.split import SPLITS
from fieldwise.serving.bundle import PROBABILITY
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.sample_files import raw_sample_path
from fieldwise.shards.table import Shards, read_sample
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from training.export.reference import score_tolerance, served_logits
from training.model.click_model import ClickModel


def compare_bundle(scorer: Scorer, model: ClickModel, shards: Shards) -> list[FieldParity]:
    """Return a record for each field and for the score: first on the probes, and then on a sample of the shards."""
    stats = shards.statistics
    shards.check_files()

    model_edges = {}
    for encoder in encoders_in(model):
        model_edges.update(encoder.known_edges())
    probes = make_probes(stats, model_edges)
    records = _compare_rows(scorer, model, stats, PROBES, probes, stats.blocks(probes))

    samples = [read_sample(shards, split) for split in SPLITS if storage.exists(raw_sample_path(shards.table, split))]
    if samples:  # without them, the audit fails as incomplete
        raw = pa.concat_tables(raw_rows for raw_rows, _ in samples)
        packed = np.concatenate([packed_rows for _, packed_rows in samples])
        records += _compare_rows(scorer, model, stats, SAMPLE, raw, shards.layout.blocks_of(packed))
    return records


def _compare_rows(
    scorer: Scorer, model: ClickModel, stats: Statistics, row_set: str, raw: pa.Table, blocks: Blocks
) -> list[FieldParity]:
    """`blocks` are the rows of `raw` as training gets them."""
    logits = served_logits(model, blocks)
    trained = Outputs(blocks, model.head.link(logits).numpy())

    block_names = [kind.block for kind in stats.kinds]
    served_predictions, *served_blocks = scorer.run(raw, [PROBABILITY, *block_names])
    served = Outputs(dict(zip(block_names, served_blocks, strict=True)), served_predictions)

    tolerance = score_tolerance(model, blocks, logits, served.predictions)
    return compare(stats, row_set, trained, served, tolerance)
