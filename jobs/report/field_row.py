"""One row of the table of fields in a run's report."""

from dataclasses import dataclass

from jobs.report.charts import Chart

MOSTLY = 0.9  # the share of the rows above which a field is called "mostly" missing


@dataclass(frozen=True)
class FieldRow:
    name: str
    kind: str  # shown as its note, unless it is odd
    oddity: str | None  # why a user should look at the field
    effect: float | None  # how far the field alone moves the log odds
    missing: float | None  # as a share of the train rows
    charts: list[Chart]
    mean: float | None = None
    std: float | None = None
