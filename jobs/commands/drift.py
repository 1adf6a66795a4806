"""`fieldwise drift`: compare a table with the rows that a model was trained on."""

import logging

from fieldwise.config.run_config import Config
from fieldwise.config.settings import TimeRange, validated
from fieldwise.data.columns import require_columns
from fieldwise.errors import InputError
from fieldwise.shards.samples import Samples
from fieldwise.store import layout, storage
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import read_verdict_as
from jobs.audits.drift import DriftVerdict, check_drift
from jobs.gates.verdicts import describe_verdict
from jobs.workspace import Workspace

PRINTED_EFFECTS = 5

log = logging.getLogger(__name__)


def run(
    workspace: Workspace,
    input: str | None = None,
    bundle: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> DriftVerdict:
    from pipelines.sources.snapshot import pin_like
    from pipelines.sources.source import open_table, with_omitted_nulls

    config = workspace.config
    model = workspace.bundle(bundle)
    fields = model.statistics.fields
    period = _period(config, since, until)

    snapshot = pin_like(config.source, storage.absolute(input)) if input else workspace.snapshot
    table = with_omitted_nulls(open_table(workspace.spark, snapshot), snapshot, fields)
    needed_columns = [*fields, period.column] if period else fields
    require_columns(needed_columns, table.columns, snapshot.name)

    log.info("Comparing %s with the train rows", snapshot.name)
    stage = Stage(config.output, layout.DRIFT, model.statistics.id, snapshot.fingerprint, since, until)
    samples = Samples.of(config.output, model)
    folder = check_drift(table, snapshot, model, samples, fields, config.drift, stage, period)
    return read_verdict_as(folder, DriftVerdict)


def _period(config: Config, since: str | None, until: str | None) -> TimeRange | None:
    """Return the period that `--since` and `--until` give, or None for all rows."""
    if since is None and until is None:
        return None
    split_column = config.window.time if config.window else config.split.time
    column = config.drift.time or split_column
    if column is None:
        raise InputError("--since and --until need a column of times. Name it in `drift.time`.")
    return validated(TimeRange, {"column": column, "since": since, "until": until})


def describe(result: DriftVerdict) -> str:
    largest = ", ".join(f"{drift.field} {drift.effect:.2f}" for drift in result.fields[:PRINTED_EFFECTS])
    lines = [
        *describe_verdict("Drift", result),
        f"Largest effects, where 1 is the limit: {largest}",
        f"Docs:   {result.data_docs}",
    ]
    return "\n".join(lines)
