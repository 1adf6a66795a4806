"""The stage `shards`: transform, shuffle and pack the rows that training reads."""

from fieldwise.shards.table import Shards, finish_shards
from fieldwise.store import layout
from fieldwise.store.stages import Stage
from jobs.gates.training_rows import ensure_packed_from, judge_shards
from jobs.stages.data_plan import DataPlan
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.stages.stored_statistics import StoredStatistics
from jobs.workspace import Workspace

# The keys of the config that the shards depend on, besides those of the statistics.
CONFIG_KEYS = {"keep_negatives", "metrics"}


def run_until_shards(workspace: Workspace) -> Shards:
    """Run the stages from the source to the shards. No gate stops them, but the shards' verdicts are stored."""
    data = open_data_plan(workspace)
    return ensure_shards(data, ensure_statistics(data))


def ensure_shards(data: DataPlan, stats: StoredStatistics) -> Shards:
    """Return the shards, with their gates' verdicts stored beside them. A verdict that fails raises nothing here."""
    if data.given_shards:
        return data.given_shards
    shards = ensure_shard_table(data, stats)
    ensure_packed_from(data, shards)
    # This stores the verdicts now, for a host that gets the shards but has no Great Expectations.
    judge_shards(shards, data.config)
    return shards


def ensure_shard_table(data: DataPlan, stats: StoredStatistics) -> Shards:
    """Return the packed rows alone, and write them if they are not stored yet."""
    settings = data.config.model_dump(include=CONFIG_KEYS)
    inputs = [layout.key_of(stats.folder), stats.statistics.id, settings, *data.shards_key(stats.statistics)]
    stage = Stage(data.config.output, layout.SHARDS, *inputs)
    shards = stage.reuse(Shards.open_checked) or _write(data, stats, stage)
    data.workspace.note_rebuildable(shards.table)
    return shards


def _write(data: DataPlan, stats: StoredStatistics, stage: Stage) -> Shards:
    from pipelines.shards import write_shard_table

    workspace = data.workspace
    rows = data.rows_to_pack(stats.statistics)
    row_counts = data.count_rows_to_pack(stats)
    with stage.attempt() as folder:
        written = write_shard_table(workspace.spark(), rows, folder, data.config, stats.statistics, row_counts)
        workspace.snapshot.check_unchanged()
        statistics_folder = layout.relative(data.config.output, stats.folder)
        return finish_shards(folder, stage.key, stats.statistics, written, statistics_folder=statistics_folder)
