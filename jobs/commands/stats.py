"""`fieldwise stats`"""

import logging
from typing import Any

from fieldwise.data.split import Split
from fieldwise.errors import InputError, did_you_mean
from fieldwise.stats import statistics
from fieldwise.stats.statistics import Statistics
from fieldwise.store.stages import Stage, relative, write_manifest
from jobs.workspace import Workspace

log = logging.getLogger(__name__)


def stats_stage(workspace: Workspace) -> Stage:
    config, cycle = workspace.config, workspace.cycle
    settings = config.model_dump(
        include={"label", "positive", "negative", "key", "weight", "numeric", "categorical", "split", "statistics"}
    )
    if cycle:
        rows: Any = [
            cycle.fingerprint(cycle.days_in("train")),
            cycle.window.describe(),
            cycle.frozen and cycle.frozen.id,
        ]
    else:
        rows = [workspace.snapshot.fingerprint, config.spark.conf.get("spark.sql.session.timeZone")]  # for `where`
    return Stage(config.output, "stats", statistics.FORMAT_VERSION, rows, settings)


def ensure_stats(workspace: Workspace) -> str:
    """The folder of the statistics, fitted now if need be."""
    stage = stats_stage(workspace)
    if finished := stage.finished(Statistics.load):
        return finished[0]
    from pipelines.delta_tables import write_statistics_table
    from pipelines.statistics import fit_statistics

    config, snapshot = workspace.config, workspace.snapshot
    if snapshot.format == "csv" and config.label not in (header := workspace.table.columns):
        raise InputError(
            f"There is no column {config.label!r} in {snapshot.name}, as `label` needs. "
            f"{did_you_mean(config.label, header)} If the first line is no header, set `skip_rows` or `header` "
            "under `source.options`."
        )
    fields = config.plan_fields(workspace.table.columns)
    split = Split.of(config, workspace.table.columns)
    origin = {
        "source": snapshot.name,
        "format": snapshot.format,
        "version": snapshot.version,
        "fingerprint": snapshot.fingerprint,
        "where": config.source.where,
        "label": config.label,
        "positive": config.positive or None,
        "split": split.describe(),
    }
    log.info("Fitting statistics: %d numeric and %d categorical fields", len(fields.numeric), len(fields.categorical))
    with stage.attempt() as folder:
        if cycle := workspace.cycle:
            fitted, days = cycle.fit_statistics(origin)
            manifest: dict[str, Any] = {"days": [relative(config.output, day) for day in days]}
        else:
            fit = fit_statistics(workspace.table, fields, config.target, split, origin)
            split.check_shares(fit.rows)
            fitted, manifest = fit.statistics, {"rows": fit.rows, "days": []}
        fitted.save(folder)
        write_statistics_table(workspace.spark(), fitted, f"{folder}/table")
        snapshot.check_unchanged()
        write_manifest(folder, {"stats_id": fitted.id, **manifest})
    return folder


def run(workspace: Workspace) -> dict[str, Any]:
    folder = ensure_stats(workspace)
    stats = Statistics.load(folder)
    return {
        "stats_id": stats.id,
        "table": f"{folder}/table",
        "folder": folder,
        "rows": stats.rows,
        "origin": stats.origin,
        "numeric": {name: field.describe() for name, field in stats.numeric.items()},
        "categorical": {
            name: {"missing": field.missing, "ids": field.size} for name, field in stats.categorical.items()
        },
    }


def describe(result: dict[str, Any]) -> str:
    return (
        f"Statistics {result['stats_id']}: {len(result['numeric'])} numeric and {len(result['categorical'])} "
        f"categorical fields, from {result['rows']:,} train rows\nTable:  {result['table']}"
    )
