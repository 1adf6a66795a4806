"""The current model, and how a candidate compares with it on rows that neither was trained on."""

import logging
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fieldwise.errors import ForbiddenError, InputError
from fieldwise.gates.paired import Difference, Measured
from fieldwise.gates.shortfall import Comparison
from fieldwise.gates.unseen_rows import Overlap, row_digests, score_pair, split_of
from fieldwise.serving.bundle import Bundle
from fieldwise.serving.scorer import Scorer
from fieldwise.shards.samples import Sample, Samples
from fieldwise.shards.table import Shards
from fieldwise.store.releases import Release
from fieldwise.store.stages import Stage, read_manifest, resolve, write_manifest
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table

FORMAT_VERSION = 1
MAX_ROWS = 4_000_000  # their scores are brought to the driver

log = logging.getLogger(__name__)


class NotComparableError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Incumbent:
    output: str
    release: Release

    @cached_property
    def bundle(self) -> Bundle | None:
        """None if it is damaged, which must not keep a new model out."""
        try:
            return Bundle.read(resolve(self.output, self.release.bundle))
        except ForbiddenError:
            raise
        except InputError as damage:
            log.warning("%s", damage)
            return None

    @cached_property
    def samples(self) -> Samples | None:
        return Samples.of(self.output, self.bundle) if self.bundle else None


@dataclass(frozen=True)
class Scored:
    rows: pa.Table  # as `SCORED`
    columns: list[str]  # that the rows had
    follows_split: bool  # whether the current model's own split holds all of them out


def compare(
    workspace: Workspace, incumbent: Incumbent, candidate: Bundle, shards: Shards, has_source: bool
) -> Comparison:
    """Without the source, it makes do with the shards' sample of their validation rows."""
    if not (current := incumbent.bundle):
        raise NotComparableError("its bundle is damaged")
    config, cycle = workspace.config, workspace.cycle
    days = cycle.fingerprint(cycle.days_in("valid")) if cycle else None
    inputs = ("paired", current.id, candidate.id, shards.id, has_source, days, config.weight)
    stage = Stage(config.output, "baselines", FORMAT_VERSION, *inputs)
    if finished := stage.finished():
        stored = read_manifest(finished[0])
        differences = {metric: Difference(**found) for metric, found in stored["differences"].items()}
        return Comparison(stored["candidate"], stored["current"], differences, stored["lost_fields"])

    log.info("Scoring the validation rows with the new model and the current one")
    if has_source:
        scored = _score_source(workspace, incumbent.release, current, candidate, shards.rows["valid"])
    else:
        scored = _score_sample(Sample.read(shards, "valid"), incumbent, current, candidate)
    if refusals := scored.rows["refusal"].drop_null():
        raise NotComparableError(f"it cannot score the new rows. {refusals[0].as_py().rstrip('.')}")
    comparison = _measure(scored, current)
    _check_unseen(scored, incumbent, current, candidate)
    with stage.attempt() as folder:
        write_manifest(folder, asdict(comparison))
    return comparison


def _score_source(workspace: Workspace, release: Release, current: Bundle, candidate: Bundle, rows: int) -> Scored:
    from pipelines.days import RowsOfDays
    from pipelines.evaluation import HeldOut, score_held_out
    from pipelines.sources.source import open_table

    config, cycle = workspace.config, workspace.cycle
    # Opened anew, since Spark may have been stopped for training.
    table: Table = open_table(workspace.spark, workspace.snapshot)
    if cycle:
        last_learnt = max((day for day, record in release.days.items() if record["split"] == "train"), default="")
        days = {day: cycle.days[day] for day in cycle.days_in("valid") if str(day) > last_learnt}
        if not days:
            raise NotComparableError("it was trained on the validation days")
        table = RowsOfDays(table, cycle.window, days)
    held_out = HeldOut(
        candidate=split_of(candidate.statistics.origin, table.columns),
        current=split_of(current.statistics.origin, table.columns),
        share=MAX_ROWS / rows,
    )
    scored = score_held_out(table, held_out, candidate, current, config)
    return Scored(scored, table.columns, bool(release.newest_day or held_out.current))


def _score_sample(sample: Sample, incumbent: Incumbent, current: Bundle, candidate: Bundle) -> Scored:
    if incumbent.samples:
        sample = _with_retired_fields(sample, incumbent.samples.valid)
    scored = score_pair(sample.rows, sample.labels, sample.weights, Scorer(candidate), Scorer(current))
    splits = [bundle.statistics.origin.get("split") for bundle in (candidate, current)]
    return Scored(pa.table(scored), sample.rows.column_names, splits[0] is not None and splits[0] == splits[1])


def _with_retired_fields(sample: Sample, earlier: Sample) -> Sample:
    """Shards of the same rows sample the same ones, so the current model's can supply the fields that only it has."""
    size = min(len(sample.rows), len(earlier.rows))
    rows, earlier_rows = sample.rows.slice(0, size), earlier.rows.slice(0, size)
    shared = [name for name in earlier_rows.column_names if name in rows.column_names]
    is_same = np.array_equal(sample.labels[:size], earlier.labels[:size]) and np.array_equal(
        row_digests(rows, shared), row_digests(earlier_rows, shared)
    )
    if not is_same or len(shared) == earlier_rows.num_columns:
        return sample
    retired = earlier_rows.drop_columns(shared)
    joined = pa.table([*rows.columns, *retired.columns], [*rows.column_names, *retired.column_names])
    return Sample(joined, sample.labels[:size], sample.weights[:size])


def _measure(scored: Scored, current: Bundle) -> Comparison:
    labels, weights = scored.rows["label"].to_numpy(), scored.rows["weight"].to_numpy()
    if not (labels @ weights > 0 and (1 - labels) @ weights > 0):
        raise NotComparableError("too few of the validation rows are new to it")
    ours, theirs = (Measured.of(scored.rows[name].to_numpy(), labels, weights) for name in ("candidate", "current"))
    present = set(scored.columns)
    lost_fields = [name for name in current.statistics.fields if name not in present]
    return Comparison(ours.metrics, theirs.metrics, ours.less(theirs), lost_fields)


def _check_unseen(scored: Scored, incumbent: Incumbent, current: Bundle, candidate: Bundle) -> None:
    """A split column or a key can be dealt anew when the source is rewritten, so the rows themselves are checked."""
    sources = [bundle.statistics.origin.get("fingerprint") for bundle in (candidate, current)]
    if scored.follows_split and (incumbent.release.newest_day or sources[0] == sources[1]):
        return
    if not incumbent.samples:
        raise NotComparableError("the source has changed, and its shards are gone, so its train rows are unknown")
    present = set(scored.columns)
    fields = [name for name in current.statistics.fields if name in present]
    overlap = Overlap.of(scored.rows["digest"].to_numpy(), incumbent.samples, fields)
    if overlap.is_found:
        raise NotComparableError("it was trained on some of the validation rows, and which ones is unknown")
    if not (scored.follows_split or overlap.is_detectable):
        raise NotComparableError("whether it was trained on the validation rows is unknown")
