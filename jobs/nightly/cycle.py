"""One dated run: what the source holds for its days, the model that it follows, and the days that it trains on."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fieldwise.config.loading import Config
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.target import Target, check_same_target
from fieldwise.data.window import Window
from fieldwise.errors import InputError
from fieldwise.shards.table import SPLITS
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from fieldwise.store.releases import CURRENT, EARLIER, Release, Releases, current_of, read_releases
from fieldwise.store.stages import Stage, resolve, write_manifest

if TYPE_CHECKING:
    from jobs.workspace import Workspace
    from pipelines.days import Day, RowsOfDays

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


def parent_of(releases: Releases, window: Window) -> Release | None:
    """The last model from before this day: a rerun starts where the first run did, and a backfill sees no future."""
    usable = (own for own in reversed(releases) if own.status in (CURRENT, EARLIER))
    earlier = (own for own in usable if (own.newest_day or date.min) < max(window.splits))
    return next((own for own in earlier if not has_seen_held_out(own, window)), None)


def has_seen_held_out(release: Release, window: Window) -> bool:
    """A model that was trained without a window may have seen any row from before it was published."""
    first = min(day for day, split in window.splits.items() if split != "train")
    if release.newest_day is None:
        return release.published_at > window.start(first)
    return any(own["split"] == "train" and day >= str(first) for day, own in release.days.items())


class Cycle:
    def __init__(self, workspace: "Workspace") -> None:
        self.config: Config = workspace.config
        assert self.config.window
        self._workspace, self.window = workspace, Window(self.config.window)
        self.window.check_over()
        self.newest_day, self.releases = max(self.window.splits), read_releases(self.config.output)
        self.start: str = self.config.window.start
        if self.start == "warm" and (current := current_of(self.releases)) and current.newest_day == self.newest_day:
            self.start = current.start  # a scheduler's retry must not undo a refresh or a cold start
        self.parent = None if self.start == "cold" else parent_of(self.releases, self.window)
        if self.parent:
            check_same_target(self.config.output, self.parent, Target.of_label(self.config.target))

    @cached_property
    def fields(self) -> FieldPlan:
        snapshot = self._workspace.snapshot
        if snapshot.format not in ("delta", "parquet"):
            raise InputError(
                f"A `window` needs a Delta table or Parquet files, but {snapshot.name} is {snapshot.format}. "
                "Convert it, or use `split`."
            )
        return self.config.plan_fields(self._workspace.table.columns)

    @cached_property
    def days(self) -> dict[date, "Day"]:
        from pipelines.days import list_days

        assert self.fields  # names a misspelt column first
        days = list_days(self._workspace.table, self.window, self._workspace.snapshot.format == "delta")
        self.window.check_arrived({day: own.rows for day, own in days.items()})
        return days

    def days_in(self, split: str) -> list[date]:
        return [day for day in self.days if self.window.splits[day] == split]

    def rows_of(self, days: Iterable[date]) -> "RowsOfDays":
        from pipelines.days import RowsOfDays

        return RowsOfDays(self._workspace.table, self.window, {day: self.days[day] for day in days})

    def fingerprint(self, days: Iterable[date]) -> str:
        prints = [(day, self.window.splits[day], self.days[day].fingerprint) for day in days]
        return storage.digest(prints, self._schema, self.config.source.where)

    @cached_property
    def _schema(self) -> Any:
        from pipelines.sources.source import stored_schema

        config = self.config
        others = {config.label, config.weight, config.metrics.group, *config.metrics.slices, *config.key}
        return stored_schema(self._workspace.table, {*self.fields.names, *filter(None, others)})

    @cached_property
    def known_days(self) -> dict[date, Mapping[str, Any]]:
        """The current release's record of each day that has not changed since."""
        current = current_of(self.releases)
        records = {day: current.days.get(str(day), {}) if current else {} for day in self.days}
        return {
            day: record for day, record in records.items() if record.get("fingerprint") == self.days[day].fingerprint
        }

    @cached_property
    def positives(self) -> dict[date, int]:
        """By day. Only the days that the current release has not counted are scanned."""
        from pipelines.evaluation import count_positives

        counts = {day: record["positives"] for day, record in self.known_days.items() if "positives" in record}
        if uncounted := [day for day in self.days if day not in counts]:
            counts |= count_positives(self.rows_of(uncounted), self.config.target)
        return counts

    def record(self) -> dict[str, dict[str, Any]]:
        """What a release keeps, for the next run to tell which days are new to it, and what label rate is usual."""
        return {
            str(day): {
                "fingerprint": listed.fingerprint,
                "rows": listed.rows,
                "positives": self.positives[day],
                "split": self.window.splits[day],
            }
            for day, listed in self.days.items()
        }

    @cached_property
    def parent_statistics(self) -> Statistics | None:
        return Statistics.load(resolve(self.config.output, self.parent.model)) if self.parent else None

    @property
    def frozen(self) -> Statistics | None:
        """The statistics that this run keeps."""
        return self.parent_statistics if self.start == "warm" else None

    def days_to_pack(self, stats: Statistics) -> list[date]:
        """A warm start leaves out the days that its parent has learnt, unless something in the model is new."""
        train = self.days_in("train")
        if self.parent and self.frozen and not stats.new_fields(self.frozen):
            learnt = {day: own["fingerprint"] for day, own in self.parent.days.items() if own["split"] == "train"}
            train = [day for day in train if self.days[day].fingerprint != learnt.get(str(day))] or train[-1:]
        return [*train, *self.days_in("valid"), *self.days_in("test")]

    def rows_by_split(self, days: Collection[date]) -> dict[str, int]:
        return {split: sum(self.days[day].rows for day in self.days_in(split) if day in days) for split in SPLITS}

    def fit_statistics(self, origin: Mapping[str, Any]) -> tuple[Statistics, list[str]]:
        """Merged from a summary of each train day. Also returns the folders of those."""
        from pipelines.statistics import fit_from_summaries

        folders = [self._ensure_summary(day) for day in self.days_in("train")]
        fitted = fit_from_summaries(self._workspace.spark(), folders, self.fields, origin).statistics
        return fitted.frozen_to(self.frozen, self.fields.max_size) if self.frozen else fitted, folders

    def _ensure_summary(self, day: date) -> str:
        from pipelines.day_files import check_summary
        from pipelines.statistics import store_summary

        numeric = [(name, asdict(rule)) for name, rule in self.fields.numeric.items()]
        settings = (numeric, list(self.fields.categorical.items()), asdict(self.config.target))
        stage = Stage(self.config.output, "days", FORMAT_VERSION, self.fingerprint([day]), settings)
        if finished := stage.finished(check_summary):
            return finished[0]
        log.info("Summarising %s: %s rows", day, f"{self.days[day].rows:,}")
        with stage.attempt() as folder:
            rows = self.rows_of([day])
            rows.check_count(store_summary(rows, self.fields, self.config.target, folder, day.toordinal()))
            self._workspace.snapshot.check_unchanged()
            write_manifest(folder, {"day": str(day), "rows": self.days[day].rows})
        return folder
