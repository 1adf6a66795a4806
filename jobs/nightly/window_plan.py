"""The data plan of a config with a `window`."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.split import SPLITS, Split
from fieldwise.data.target import check_same_target
from fieldwise.errors import InputError
from fieldwise.gates.names import Gate
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store.layout import relative, resolve
from fieldwise.store.releases import DayRecord, Release
from jobs.gates.incumbent import NotComparableError
from jobs.gates.label_rate import judge_day_rates
from jobs.gates.training_rows import read_packed_from
from jobs.gates.verdicts import GateResult
from jobs.nightly.days import SourceDays
from jobs.nightly.drift_gate import judge_drift
from jobs.nightly.history import DayHistory
from jobs.nightly.lineage import last_trained_day, parent_of, start_of, trained_days
from jobs.nightly.summaries import ensure_day_summary
from jobs.stages.data_plan import DataPlan, StartingPoint
from jobs.stages.stored_statistics import StatisticsManifest, StoredStatistics
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table


class WindowPlan(DataPlan):
    """The days before the run's date, of which the newest are held out.

    Training continues from the *parent*, an earlier night's release. A warm start keeps the parent's weights and
    statistics, a refresh keeps only its weights, and a cold start has no parent.
    """

    has_fresh_validation_rows = True

    def __init__(self, workspace: Workspace, shards_path: str | None = None) -> None:
        super().__init__(workspace, shards_path)
        self._source = SourceDays(workspace)
        window = self._source.window
        window.check_days_have_ended()
        self.newest_day = max(window.splits)
        self.start_mode = start_of(self.releases, window)
        self._history = DayHistory(self.config, self._source, self.releases)
        self._parent = None if self.start_mode == "cold" else parent_of(self.releases, window)
        if self._parent:
            check_same_target(self.config.output, self._parent, self.config.task.target)

    # Statistics

    def statistics_key(self) -> object:
        train_rows = self._source.fingerprint(self._source.days_in("train"))
        frozen_id = self._frozen_statistics.id if self._frozen_statistics else None
        return [train_rows, self._source.window.description, frozen_id]

    def fit_statistics(self, fields: FieldPlan, split: Split, origin: Origin) -> tuple[Statistics, StatisticsManifest]:
        from pipelines.statistics import fit_from_summaries

        folders = [ensure_day_summary(self.workspace, self._source, day) for day in self._source.days_in("train")]
        statistics = fit_from_summaries(self.workspace.spark(), folders, fields, origin).statistics
        if self._frozen_statistics:
            statistics = statistics.frozen_to(self._frozen_statistics, fields.max_size)
        days = [relative(self.config.output, folder) for folder in folders]
        return statistics, StatisticsManifest(stats_id=statistics.id, days=days)

    @cached_property
    def _frozen_statistics(self) -> Statistics | None:
        """The parent's statistics, if this run keeps them."""
        if self._parent is None or self.start_mode != "warm":
            return None
        return Statistics.load(resolve(self.config.output, self._parent.model))

    # Shards

    def shards_key(self, stats: Statistics) -> Sequence[object]:
        return [self._source.fingerprint(self._days_to_pack(stats))]

    def rows_to_pack(self, stats: Statistics) -> "Table":
        return self._source.rows_of(self._days_to_pack(stats))

    def count_rows_to_pack(self, stats: StoredStatistics) -> dict[str, int]:
        counts = dict.fromkeys(SPLITS, 0)
        for day in self._days_to_pack(stats.statistics):
            counts[self._source.window.splits[day]] += self._source.days[day].rows
        return counts

    def day_records(self) -> dict[str, DayRecord]:
        return self._history.records()

    def _days_to_pack(self, stats: Statistics) -> list[date]:
        return [*self._days_to_learn(stats), *self._source.days_in("valid"), *self._source.days_in("test")]

    def _days_to_learn(self, stats: Statistics) -> list[date]:
        """A warm start leaves out the days that its parent has learnt, unless the model has a new field."""
        train_days = self._source.days_in("train")
        frozen = self._frozen_statistics
        if self._parent is None or frozen is None or stats.new_fields(frozen):
            return train_days
        learnt = trained_days(self._parent)
        unlearnt = [day for day in train_days if self._source.days[day].fingerprint != learnt.get(day)]
        return unlearnt or train_days[-1:]  # training needs at least one day

    # Training

    def starting_point(self) -> StartingPoint:
        from training.runs import Parent, warm_start_settings
        from training.stored_model import StoredModel

        if self._parent is None:
            return StartingPoint(self.config.model)
        parent_model = StoredModel(self.config.output, resolve(self.config.output, self._parent.model))
        fields = self.given_shards.statistics if self.given_shards else self._source.fields
        settings = warm_start_settings(parent_model, self.config.model, fields.numeric)
        return StartingPoint(settings, Parent(folder=self._parent.model, refreshed=self.start_mode == "refresh"))

    # Gates

    def check_plan_can_publish(self) -> None:
        if self._shards_path:
            raise InputError("A dated run needs the source, to check its days. Use `train --shards`, and then `run`.")

    def judge_days(self, bundle_stats: Statistics | None = None) -> list[GateResult]:
        """Judge every new day, not only the newest: a bad day that was stopped yesterday would be trained on today."""
        if self.is_backfill:
            return []
        new_counts = {day: self._history.label_count(day) for day in self._history.new_days}
        results = judge_day_rates(self.config, new_counts, self._history.trusted_counts())
        if self.incumbent:
            fields = bundle_stats or self._source.fields
            for day in self._history.new_days:
                results += judge_drift(self.workspace, self._source, day, self.incumbent, fields)
        return results

    def judge_table_label_rate(self, stats: Statistics) -> list[GateResult]:
        return []  # the label's rate has been judged day by day

    def gates_needing_incumbent(self) -> list[Gate]:
        return [Gate.DRIFT] if self._history.new_days else []  # `label_rate` reads the table of releases

    def has_validation_rows_of(self, bundle: Bundle) -> bool:
        return True  # a window is never judged without its source

    def validation_key(self) -> object:
        return self._source.fingerprint(self._source.days_in("valid"))

    def rows_to_compare_on(self, source: "Table", release: Release) -> "Table":
        last_learnt = last_trained_day(release)
        days = [day for day in self._source.days_in("valid") if day > last_learnt]
        if not days:
            raise NotComparableError("it was trained on the validation days")
        return self._source.rows_of(days, source)

    # Publishing

    def days_of_release(self, shards: Shards) -> dict[str, DayRecord]:
        """Return the days as they were when the shards were packed, so the next run finds any that have changed."""
        packed_from = read_packed_from(shards)
        if packed_from and packed_from.days:
            return packed_from.days
        return self.day_records()  # shards of format 1 record no days
