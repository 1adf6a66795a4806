"""`fieldwise drift`"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fieldwise.audit.drift import drift_values, measure_drift, sampled_categories
from fieldwise.config.settings import DriftSettings, TimeRange, validated
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.samples import Samples
from fieldwise.store import storage
from fieldwise.store.stages import Stage
from jobs.gates.verdicts import describe_verdict, read_verdict, store_verdict
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


def run(
    workspace: Workspace,
    input: str | None = None,
    bundle: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> dict[str, Any]:
    from pipelines.sources.snapshot import pin_like
    from pipelines.sources.source import open_table, with_omitted_nulls

    config, model = workspace.config, workspace.bundle(bundle)
    stats = model.statistics
    period = _period(config.drift.time or (config.window or config.split).time, since, until)
    fields = stats.fields
    snapshot = pin_like(config.source, storage.absolute(input)) if input else workspace.snapshot
    table = with_omitted_nulls(open_table(workspace.spark, snapshot), snapshot, fields)
    require_columns([*fields, *([period.column] if period else [])], table.columns, snapshot.name)

    log.info("Comparing %s with the train rows", snapshot.name)
    stage = Stage(config.output, "drift", FORMAT_VERSION, stats.id, snapshot.fingerprint, since, until)
    folder = check_drift(table, model, Samples.of(config.output, model), fields, config.drift, stage, period)
    snapshot.check_unchanged()
    return read_verdict(folder)


def check_drift(
    table: "Table",
    bundle: Bundle,
    samples: Samples | None,
    fields: Sequence[str],
    settings: DriftSettings,
    stage: Stage,
    period: TimeRange | None = None,
) -> str:
    """Returns the verdict's folder."""
    from expectations.drift import judge_drift
    from pipelines.scoring import BundleOnWorkers
    from pipelines.summaries import summarise_columns

    stats, shared = bundle.statistics, BundleOnWorkers.of(bundle)
    hashed = sampled_categories(stats, samples)
    summaries = summarise_columns(
        table, fields, stats.numeric, lambda: partial(drift_values, shared.load().statistics, hashed=hashed), period
    )
    lines = measure_drift(stats, summaries, settings, samples, table.columns)
    first = summaries[fields[0]]
    with stage.attempt() as folder:
        verdict = judge_drift(lines, len(fields), first.count + first.missing, settings.min_rows, folder)
        store_verdict(folder, verdict, stats_id=stats.id, fields=lines)
    return folder


def _period(column: str | None, since: str | None, until: str | None) -> TimeRange | None:
    if since is None and until is None:
        return None
    if column is None:
        raise InputError("--since and --until need a column of times. Name it in `drift.time`.")
    return validated(TimeRange, {"column": column, "since": since, "until": until})


def describe(result: dict[str, Any]) -> str:
    largest = ", ".join(f"{line['field']} {line['effect']:.2f}" for line in result["fields"][:5])
    return "\n".join(
        [
            *describe_verdict("Drift", result),
            f"Largest effects, where 1 is the limit: {largest}",
            f"Docs:   {result['data_docs']}",
        ]
    )
