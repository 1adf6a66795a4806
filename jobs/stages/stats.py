"""The stage `stats`: fit each field's statistics on the train rows."""

import logging

from fieldwise.data.kinds.registry import KINDS
from fieldwise.data.split import Split
from fieldwise.errors import InputError, did_you_mean
from fieldwise.shards.table import STATISTICS
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store import layout
from fieldwise.store.manifests import write_manifest
from fieldwise.store.stages import Stage
from jobs.stages.data_plan import DataPlan
from jobs.stages.stored_statistics import StoredStatistics
from jobs.workspace import Workspace

# The keys of the config that the statistics depend on.
CONFIG_KEYS = {"label", "positive", "negative", "key", "weight", "split", "statistics", *(kind.name for kind in KINDS)}

log = logging.getLogger(__name__)


def ensure_statistics(data: DataPlan) -> StoredStatistics:
    """Return the statistics of the plan's train rows, and fit them if they are not stored yet."""
    if data.given_shards:
        return StoredStatistics(f"{data.given_shards.table}/{STATISTICS}", data.given_shards.statistics)
    settings = data.config.model_dump(include=CONFIG_KEYS)
    stage = Stage(data.config.output, layout.STATS, data.statistics_key(), settings)
    return stage.reuse(_load) or _fit(data, stage)


def _load(folder: str) -> StoredStatistics:
    return StoredStatistics(folder, Statistics.load(folder))


def _fit(data: DataPlan, stage: Stage) -> StoredStatistics:
    from pipelines.delta_tables import write_statistics_table

    workspace = data.workspace
    _check_csv_has_label(workspace)
    fields = data.config.plan_fields(workspace.table.columns)
    split = Split.of(data.config, workspace.table.columns)
    origin = _origin(workspace, split)

    counts = " and ".join(f"{len(fields.of_kind(kind))} {kind.name}" for kind in KINDS)
    log.info("Fitting statistics: %s fields", counts)
    with stage.attempt() as folder:
        statistics, manifest = data.fit_statistics(fields, split, origin)
        statistics.save(folder)
        write_statistics_table(workspace.spark(), statistics, StoredStatistics(folder, statistics).table)
        workspace.snapshot.check_unchanged()
        write_manifest(folder, manifest)
    # They are read back, so that a first run and a rerun go on with exactly the same values.
    return _load(folder)


def _check_csv_has_label(workspace: Workspace) -> None:
    """In a CSV file, a missing label often means that the first line is no header. Say so."""
    label = workspace.config.task.label
    snapshot = workspace.snapshot
    if snapshot.format == "csv" and label not in workspace.table.columns:
        raise InputError(
            f"There is no column {label!r} in {snapshot.name}, as `label` needs. "
            f"{did_you_mean(label, workspace.table.columns)} If the first line is no header, set `skip_rows` or "
            "`header` under `source.options`."
        )


def _origin(workspace: Workspace, split: Split) -> Origin:
    """Describe the rows that the statistics are fitted on."""
    config = workspace.config
    snapshot = workspace.snapshot
    return Origin(
        source=snapshot.name,
        format=snapshot.format,
        version=snapshot.version,
        fingerprint=snapshot.fingerprint,
        where=config.source.where,
        label=config.label,
        positive=config.positive or None,
        split=split.description,
    )
