"""`fieldwise stats`: fit statistics on the train rows, and show them."""

from pydantic import SerializeAsAny

from fieldwise.stats.origin import Origin
from fieldwise.store.records import Record
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.workspace import Workspace


class StatsResult(Record):
    """Where the statistics are stored, and an overview of each field under the name of its kind."""

    stats_id: str
    table: str  # the same statistics as a Delta table
    folder: str
    rows: int
    origin: Origin
    numeric: dict[str, SerializeAsAny[Record]]
    categorical: dict[str, SerializeAsAny[Record]]


def run(workspace: Workspace) -> StatsResult:
    stored = ensure_statistics(open_data_plan(workspace))
    stats = stored.statistics
    return StatsResult(
        stats_id=stats.id,
        table=stored.table,
        folder=stored.folder,
        rows=stats.rows,
        origin=stats.typed_origin,
        **stats.overview(),
    )


def describe(result: StatsResult) -> str:
    return (
        f"Statistics {result.stats_id}: {len(result.numeric)} numeric and {len(result.categorical)} "
        f"categorical fields, from {result.rows:,} train rows\n"
        f"Table:  {result.table}"
    )


def ensure_stats(workspace: Workspace) -> str:  # TRANSITIONAL
    return ensure_statistics(open_data_plan(workspace)).folder
