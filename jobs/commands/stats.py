"""`fieldwise stats`: fit statistics on the train rows, and show them."""

from typing import Any

from pydantic import SerializeAsAny

from fieldwise.stats.origin import Origin
from fieldwise.store.records import Record
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.workspace import Workspace


class StatsResult(Record):
    """Where the statistics are stored, and an overview of each field."""

    stats_id: str
    table: str  # the same statistics as a Delta table
    folder: str
    rows: int
    origin: Origin
    fields: dict[str, dict[str, SerializeAsAny[Record]]]  # by kind of field, and then by name

    def to_document(self) -> dict[str, Any]:
        """In the JSON, each kind of field is a key of its own, such as `numeric`."""
        document = super().to_document()
        fields_by_kind = document.pop("fields")
        return {**document, **fields_by_kind}


def run(workspace: Workspace) -> StatsResult:
    stored = ensure_statistics(open_data_plan(workspace))
    stats = stored.statistics
    return StatsResult(
        stats_id=stats.id,
        table=stored.table,
        folder=stored.folder,
        rows=stats.rows,
        origin=stats.origin,
        fields=stats.overview(),
    )


def describe(result: StatsResult) -> str:
    counts = " and ".join(f"{len(fields)} {kind}" for kind, fields in result.fields.items())
    return f"Statistics {result.stats_id}: {counts} fields, from {result.rows:,} train rows\nTable:  {result.table}"
