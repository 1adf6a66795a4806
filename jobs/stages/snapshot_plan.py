"""The data plan of a config without a `window`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.split import Split
from fieldwise.errors import InputError
from fieldwise.gates.names import Gate
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store.manifests import read_manifest
from fieldwise.store.releases import DayRecord, Release
from jobs.gates.label_rate import judge_table_rate
from jobs.gates.verdicts import GateResult
from jobs.stages.data_plan import DataPlan, StartingPoint
from jobs.stages.publish import check_current_has_no_window
from jobs.stages.stored_statistics import StatisticsManifest, StoredStatistics

if TYPE_CHECKING:
    from pipelines.spark.scan import Table


class SnapshotPlan(DataPlan):
    """All rows of the pinned source, as the config's `split` divides them. Training always starts from new weights."""

    has_fresh_validation_rows = False
    newest_day = None
    start_mode = "cold"

    def statistics_key(self) -> object:
        time_zone = self.config.spark.conf.get("spark.sql.session.timeZone")  # `source.where` may depend on it
        return [self.workspace.snapshot.fingerprint, time_zone]

    def fit_statistics(self, fields: FieldPlan, split: Split, origin: Origin) -> tuple[Statistics, StatisticsManifest]:
        from pipelines.statistics import fit_statistics

        fit = fit_statistics(self.workspace.table, fields, self.config.task, split, origin)
        split.check_shares(fit.rows)
        return fit.statistics, StatisticsManifest(stats_id=fit.statistics.id, rows=fit.rows)

    def shards_key(self, stats: Statistics) -> Sequence[object]:
        return []  # the statistics' key covers the whole snapshot

    def rows_to_pack(self, stats: Statistics) -> "Table":
        return self.workspace.table

    def count_rows_to_pack(self, stats: StoredStatistics) -> dict[str, int]:
        manifest = read_manifest(stats.folder, StatisticsManifest)
        assert manifest.rows is not None
        return manifest.rows

    def day_records(self) -> dict[str, DayRecord]:
        return {}

    def starting_point(self) -> StartingPoint:
        return StartingPoint(self.config.model)

    def check_plan_can_publish(self) -> None:
        check_current_has_no_window(self.releases)

    def judge_days(self, bundle_stats: Statistics | None = None) -> list[GateResult]:
        return []

    def judge_table_label_rate(self, stats: Statistics) -> list[GateResult]:
        if self.incumbent is None or self.incumbent.bundle is None:
            return []
        return judge_table_rate(self.config, stats, self.incumbent.bundle.statistics)

    def gates_needing_incumbent(self) -> list[Gate]:
        return [Gate.LABEL_RATE] if Gate.LABEL_RATE in self.config.task.label_gates else []

    def has_validation_rows_of(self, bundle: Bundle) -> bool:
        if self.given_shards:
            return False
        try:
            snapshot = self.workspace.snapshot
        except InputError:
            return False
        return snapshot.fingerprint == bundle.statistics.origin.fingerprint

    def validation_key(self) -> object:
        return None

    def rows_to_compare_on(self, source: "Table", release: Release) -> "Table":
        return source

    def days_of_release(self, shards: Shards) -> dict[str, DayRecord]:
        return {}
