"""`fieldwise shards`: the main line as far as the packed rows, which a host without Java can train on."""

import logging

from fieldwise.errors import GateError
from fieldwise.store.records import Record
from jobs.gates.training_rows import check_fit_to_train
from jobs.stages.shards import run_until_shards
from jobs.workspace import Workspace

log = logging.getLogger(__name__)


class ShardsResult(Record):
    table: str
    stats_id: str
    rows: dict[str, int]  # by split


def run(workspace: Workspace) -> ShardsResult:
    shards = run_until_shards(workspace)
    try:
        check_fit_to_train(shards, workspace.config)
    except GateError as refusal:
        log.warning("%s Training will refuse these shards.", refusal)
    return ShardsResult(table=shards.table, stats_id=shards.stats_id, rows=shards.rows)


def describe(result: ShardsResult) -> str:
    counts = ", ".join(f"{count:,} {split}" for split, count in result.rows.items())
    return f"Shards: {counts} rows\nTable:  {result.table}"
