"""Score a candidate and a published model on the same validation rows, which neither was trained on."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fieldwise.gates.head_to_head import Comparison
from fieldwise.gates.unseen_rows import Overlap, row_digests, score_pair, split_of
from fieldwise.serving.bundle import Bundle
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.samples import Sample
from fieldwise.shards.table import Shards
from fieldwise.store import layout
from fieldwise.store.manifests import Manifest, read_manifest, write_manifest
from fieldwise.store.releases import Release
from fieldwise.store.stages import Stage
from jobs.gates.incumbent import Incumbent, NotComparableError
from jobs.stages.data_plan import DataPlan

MAX_ROWS = 4_000_000  # their scores are brought to the driver

log = logging.getLogger(__name__)


class StoredComparison(Comparison, Manifest):
    """A comparison as the manifest of its stage."""


@dataclass(frozen=True)
class ScoredRows:
    """Validation rows with both models' scores."""

    rows: pa.Table  # with the columns of `unseen_rows.SCORED`
    source_columns: list[str]  # the columns that the models were given
    is_held_out: bool  # whether the published model's own split holds all of these rows out


def ensure_comparison(data: DataPlan, incumbent: Incumbent, candidate: Bundle, shards: Shards) -> Comparison:
    """Compare the candidate with the incumbent, or raise `NotComparableError` if no fair comparison is possible.

    Without the source, the comparison uses the shards' sample of their validation rows.
    """
    current = incumbent.bundle
    if current is None:
        raise NotComparableError("its bundle is damaged")
    has_source = data.has_validation_rows_of(candidate)
    inputs = ("paired", current.id, candidate.id, shards.id, has_source, data.validation_key(), data.config.weight)
    stage = Stage(data.config.output, layout.BASELINES, *inputs)
    if folder := stage.first_finished():
        return read_manifest(folder, StoredComparison)

    log.info("Scoring the validation rows with the new model and the current one")
    if has_source:
        scored = _score_source(data, incumbent.release, current, candidate, shards.rows["valid"])
    else:
        scored = _score_sample(Sample.read(shards, "valid"), incumbent, current, candidate)
    comparison = _measure(scored, current)
    _check_unseen(scored, incumbent, current, candidate)
    with stage.attempt() as folder:
        write_manifest(folder, StoredComparison(**dict(comparison)))
    return comparison


def _score_source(data: DataPlan, release: Release, current: Bundle, candidate: Bundle, valid_rows: int) -> ScoredRows:
    from pipelines.evaluation import HeldOut, score_held_out
    from pipelines.sources.source import open_table

    # The table is opened without the config, because the two models decide which columns are read.
    source = open_table(data.workspace.spark, data.workspace.snapshot)
    table = data.rows_to_compare_on(source, release)
    held_out = HeldOut(
        candidate=split_of(candidate.statistics.origin, table.columns),
        current=split_of(current.statistics.origin, table.columns),
        share=MAX_ROWS / valid_rows,
    )
    rows = score_held_out(table, held_out, candidate, current, data.config)
    data.workspace.snapshot.check_unchanged()
    return ScoredRows(rows, table.columns, is_held_out=bool(release.newest_day or held_out.current))


def _score_sample(sample: Sample, incumbent: Incumbent, current: Bundle, candidate: Bundle) -> ScoredRows:
    if incumbent.samples:
        sample = _with_retired_fields(sample, incumbent.samples.valid)
    columns = score_pair(sample.rows, sample.labels, sample.weights, Scorer(candidate), Scorer(current))
    split = candidate.statistics.origin.split
    has_same_split = split is not None and split == current.statistics.origin.split
    return ScoredRows(pa.table(columns), sample.rows.column_names, is_held_out=has_same_split)


def _with_retired_fields(sample: Sample, earlier: Sample) -> Sample:
    """Add the fields that only the earlier model has, from its own sample, if that holds the same rows.

    Shards that are packed from the same rows sample the same ones.
    """
    size = min(len(sample.rows), len(earlier.rows))
    rows = sample.rows.slice(0, size)
    earlier_rows = earlier.rows.slice(0, size)
    shared = [name for name in earlier_rows.column_names if name in rows.column_names]
    retired = earlier_rows.drop_columns(shared)
    if retired.num_columns == 0:
        return sample
    if not np.array_equal(sample.labels[:size], earlier.labels[:size]):
        return sample
    if not np.array_equal(row_digests(rows, shared), row_digests(earlier_rows, shared)):
        return sample
    joined = pa.table([*rows.columns, *retired.columns], [*rows.column_names, *retired.column_names])
    return Sample(joined, sample.labels[:size], sample.weights[:size])


def _measure(scored: ScoredRows, current: Bundle) -> Comparison:
    refusals = scored.rows["refusal"].drop_null()
    if refusals:
        raise NotComparableError(f"it cannot score the new rows. {refusals[0].as_py().rstrip('.')}")
    labels = scored.rows["label"].to_numpy()
    weights = scored.rows["weight"].to_numpy()
    has_positives = labels @ weights > 0
    has_negatives = (1 - labels) @ weights > 0
    if not (has_positives and has_negatives):
        raise NotComparableError("too few of the validation rows are new to it")
    present = set(scored.source_columns)
    lost_fields = [name for name in current.statistics.fields if name not in present]
    candidate_scores = scored.rows["candidate"].to_numpy()
    current_scores = scored.rows["current"].to_numpy()
    return Comparison.of(candidate_scores, current_scores, labels, weights, lost_fields)


def _check_unseen(scored: ScoredRows, incumbent: Incumbent, current: Bundle, candidate: Bundle) -> None:
    """Raise `NotComparableError` if the incumbent may have been trained on the scored rows.

    Its split alone does not rule that out: when a source is rewritten, a split column or a key may be assigned anew.
    Then the rows themselves are looked up in the sample of its train rows.
    """
    has_same_source = candidate.statistics.origin.fingerprint == current.statistics.origin.fingerprint
    if scored.is_held_out and (incumbent.release.newest_day or has_same_source):
        return
    if not incumbent.samples:
        raise NotComparableError("the source has changed, and its shards are gone, so its train rows are unknown")
    present = set(scored.source_columns)
    fields = [name for name in current.statistics.fields if name in present]
    overlap = Overlap.of(scored.rows["digest"].to_numpy(), incumbent.samples, fields)
    if overlap.is_found:
        raise NotComparableError("it was trained on some of the validation rows, and which ones is unknown")
    if not (scored.is_held_out or overlap.is_detectable):
        raise NotComparableError("whether it was trained on the validation rows is unknown")
