"""`fieldwise shards`"""

import logging
from typing import TYPE_CHECKING, Any

from fieldwise.data.split import Split
from fieldwise.errors import GateError
from fieldwise.shards.packing import Packer
from fieldwise.shards.table import FORMAT_VERSION, SPLITS, STATISTICS, Shards, raw_sample_path, read_raw_sample
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.vocabulary import Vocabulary
from fieldwise.store import storage
from fieldwise.store.stages import Stage, key_of, read_manifest, relative, write_manifest
from jobs.commands.stats import ensure_stats
from jobs.gates.training_rows import check_gate, ensure_gate
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table

MAX_SLICE_VALUES = 1000

log = logging.getLogger(__name__)


def ensure_shards(workspace: Workspace) -> Shards:
    """The shards with the gate's verdict beside them, both made now if need be."""
    shards = ensure_shard_table(workspace)
    ensure_gate(shards, workspace.config, lambda: _rows_to_pack(workspace, shards.statistics), workspace.cycle)
    return shards


def _rows_to_pack(workspace: Workspace, stats: Statistics) -> "Table":
    cycle = workspace.cycle
    return cycle.rows_of(cycle.days_to_pack(stats)) if cycle else workspace.table


def ensure_shard_table(workspace: Workspace) -> Shards:
    config, stats_folder = workspace.config, ensure_stats(workspace)
    stats = Statistics.load(stats_folder)
    inputs = [key_of(stats_folder), stats.id, config.model_dump(include={"keep_negatives", "metrics"})]
    if cycle := workspace.cycle:
        days = cycle.days_to_pack(stats)
        rows, inputs = cycle.rows_by_split(days), [*inputs, cycle.fingerprint(days)]
    else:
        rows = read_manifest(stats_folder)["rows"]
    stage = Stage(config.output, "shards", FORMAT_VERSION, *inputs)
    shards = stage.reuse(_open_checked) or _write(workspace, stage, stats_folder, stats, rows)
    workspace.rebuildable.append(shards.table)
    return shards


def _open_checked(table: str) -> Shards:
    """All that can be checked without reading the rows."""
    shards = Shards.open(table)
    shards.check_files()
    assert shards.statistics
    for split in SPLITS:
        if storage.exists(raw_sample_path(table, split)):
            read_raw_sample(table, split)
    return shards


def _write(workspace: Workspace, stage: Stage, stats_folder: str, stats: Statistics, rows: dict[str, int]) -> Shards:
    from pipelines.delta_tables import commit_shard_files
    from pipelines.shards import write_shards
    from pipelines.statistics import count_values

    config = workspace.config
    source = _rows_to_pack(workspace, stats)
    names = list(dict.fromkeys(config.metrics.slices))
    split = Split.of(config, source.columns)
    log.info("Writing shards: %s rows", f"{sum(rows.values()):,}")
    counts = count_values(source, names, stats.numeric, MAX_SLICE_VALUES) if names else []
    slices = [Vocabulary.from_counts(*pair, 1, MAX_SLICE_VALUES, None) for pair in zip(names, counts, strict=True)]
    packer = Packer(stats.rules, config.target, config.weight, config.metrics.group, slices)
    with stage.attempt() as table:
        files = write_shards(source, table, packer, split, rows, config.keep_negatives)
        commit_shard_files(workspace.spark(), table)
        stats.save(f"{table}/{STATISTICS}")  # a copy, so that the folder is all that a GPU host needs
        workspace.snapshot.check_unchanged()
        shards = Shards(table, stage.key, stats.id, packer.layout, config.keep_negatives, packer.slice_values(), files)
        write_manifest(table, shards.manifest() | {"statistics": relative(config.output, stats_folder)})
    return shards


def run(workspace: Workspace) -> dict[str, Any]:
    shards = ensure_shards(workspace)
    try:
        check_gate(shards, workspace.config)
    except GateError as refusal:
        log.warning("%s Training will refuse these shards.", refusal)
    return {"table": shards.table, "stats_id": shards.stats_id, "rows": shards.rows}


def describe(result: dict[str, Any]) -> str:
    rows = ", ".join(f"{count:,} {split}" for split, count in result["rows"].items())
    return f"Shards: {rows} rows\nTable:  {result['table']}"
