"""Check a table for drift from a model's train rows. `fieldwise drift` and the nightly gate share this stage."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from fieldwise.audit.drift import FieldDrift, drift_by_field, drift_readers, drift_values
from fieldwise.config.settings import DriftSettings, TimeRange
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.samples import Samples
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict, store_verdict

if TYPE_CHECKING:
    from pipelines.sources.snapshot import Snapshot
    from pipelines.spark.scan import Table
    from pipelines.summaries import ColumnReader


class DriftVerdict(Verdict):
    """The verdict, with the measures of every field."""

    stats_id: str
    fields: list[FieldDrift]  # the largest effect first


def check_drift(
    table: "Table",
    snapshot: "Snapshot",
    bundle: Bundle,
    samples: Samples | None,
    fields: Sequence[str],
    settings: DriftSettings,
    stage: Stage,
    period: TimeRange | None = None,
) -> str:
    """Compare these fields with the bundle's statistics. Store a `DriftVerdict`, and return its folder.

    `table` holds rows of `snapshot`.
    """
    from expectations.drift import judge_drift
    from pipelines.scoring import BundleOnWorkers
    from pipelines.summaries import summarise_columns

    stats = bundle.statistics
    bundle_on_workers = BundleOnWorkers.of(bundle)
    readers = drift_readers(stats, samples)

    def make_reader() -> "ColumnReader":
        # The statistics may be too large to send with a task, so each worker loads them from the bundle.
        return partial(drift_values, bundle_on_workers.load().statistics, readers=readers)

    summaries = summarise_columns(table, fields, stats.read_as_numbers, make_reader, period)
    snapshot.check_unchanged()
    drifts = drift_by_field(stats, summaries, settings, samples, table.columns)
    any_summary = summaries[fields[0]]
    rows = any_summary.count + any_summary.missing
    with stage.attempt() as folder:
        verdict = judge_drift(drifts, len(fields), rows, settings.min_rows, folder)
        store_verdict(folder, DriftVerdict(**dict(verdict), stats_id=stats.id, fields=drifts))
    return folder
