"""What the source holds for each day of a window."""

from collections.abc import Iterable
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.window import Window
from fieldwise.errors import InputError
from fieldwise.store import storage
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.days import Day, RowsOfDays
    from pipelines.spark.scan import Table


class SourceDays:
    """The source's rows by day. The source is not touched until something is asked of it."""

    def __init__(self, workspace: Workspace) -> None:
        assert workspace.config.window
        self.window = Window(workspace.config.window)
        self._workspace = workspace

    @cached_property
    def fields(self) -> FieldPlan:
        """The config's fields, matched against the source's columns."""
        snapshot = self._workspace.snapshot
        if snapshot.format not in ("delta", "parquet"):
            raise InputError(
                f"A `window` needs a Delta table or Parquet files, but {snapshot.name} is {snapshot.format}. "
                "Convert it, or use `split`."
            )
        return self._workspace.config.plan_fields(self._workspace.table.columns)

    @cached_property
    def days(self) -> dict[date, "Day"]:
        """The days that have rows, the oldest first. Raises `NotReadyError` if one of them has not arrived."""
        from pipelines.days import list_days

        _ = self.fields  # reports a wrong format or a misspelt column before the scan
        is_delta = self._workspace.snapshot.format == "delta"
        days = list_days(self._workspace.table, self.window, is_delta)
        self.window.check_arrived({day: contents.rows for day, contents in days.items()})
        return days

    def days_in(self, split: str) -> list[date]:
        """Return the days of one split, the oldest first."""
        return [day for day in self.days if self.window.splits[day] == split]

    def rows_of(self, days: Iterable[date], source: "Table | None" = None) -> "RowsOfDays":
        """Open the rows of some days. By default, they are read from the workspace's table."""
        from pipelines.days import RowsOfDays

        return RowsOfDays(source or self._workspace.table, self.window, {day: self.days[day] for day in days})

    def fingerprint(self, days: Iterable[date]) -> str:
        """Return a hash that changes when these days' rows, their splits or the columns' types change."""
        contents = [(day, self.window.splits[day], self.days[day].fingerprint) for day in days]
        return storage.digest(contents, self._schema, self._workspace.config.source.where)

    @cached_property
    def _schema(self) -> object:
        """The stored types of all columns that the config uses."""
        from pipelines.sources.source import stored_schema

        config = self._workspace.config
        other_columns = [*config.task.columns, config.weight, config.metrics.group, *config.metrics.slices, *config.key]
        columns = {*self.fields.names, *(name for name in other_columns if name)}
        return stored_schema(self._workspace.table, columns)
