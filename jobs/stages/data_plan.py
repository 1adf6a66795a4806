"""A data plan tells the stages which rows they work on, and how those relate to the earlier releases.

There are two. `SnapshotPlan` uses the whole source, as the config's `split` divides it. `WindowPlan` uses the days of
the config's `window`, and continues from an earlier night's model. The stages do not know which one they have.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from fieldwise.config.settings import ModelSettings
from fieldwise.data.field_plan import FieldPlan
from fieldwise.data.split import Split
from fieldwise.data.target import target_of_statistics
from fieldwise.data.tasks import Target
from fieldwise.gates.names import Gate
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store.releases import DayRecord, Release, Releases, current_of, is_backfill, read_releases
from jobs.gates.incumbent import Incumbent
from jobs.gates.verdicts import GateResult
from jobs.stages.stored_statistics import StatisticsManifest, StoredStatistics
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table
    from training.runs import Parent


@dataclass(frozen=True)
class StartingPoint:
    """The model to train, and the stored model whose weights it starts from, if any."""

    model: ModelSettings
    parent: "Parent | None" = None


class DataPlan(ABC):
    """The rows of one job. A method named `..._key` returns what identifies some rows within a stage's key."""

    # Whether every release is validated on rows of its own, rather than on the same rows as the one before.
    has_fresh_validation_rows: bool
    # The newest day of the rows, if they are divided by day.
    newest_day: date | None
    # How training is asked to start: "cold", "warm" or "refresh". Without a parent, all three start cold.
    start_mode: str

    def __init__(self, workspace: Workspace, shards_path: str | None = None) -> None:
        self.workspace = workspace
        self.config = workspace.config
        self._shards_path = shards_path

    @cached_property
    def given_shards(self) -> Shards | None:
        """The shards that `--shards` names. With them, the source is never read."""
        return Shards.open(self._shards_path) if self._shards_path else None

    @cached_property
    def target(self) -> Target:
        """What a model of these rows predicts. With `--shards`, the label that they were packed with wins."""
        if self.given_shards:
            packed_target = target_of_statistics(self.given_shards.statistics)
            if packed_target:
                return packed_target
        return self.config.task.target

    @cached_property
    def releases(self) -> Releases:
        """The releases in `output`. They are read once, so that all the gates see the same ones."""
        return read_releases(self.config.output)

    @property
    def is_backfill(self) -> bool:
        """Whether the current model has newer days than these."""
        return is_backfill(current_of(self.releases), self.newest_day)

    @cached_property
    def incumbent(self) -> Incumbent | None:
        """The published model that a model of these rows would replace."""
        current = current_of(self.releases)
        if current is None or self.is_backfill:
            return None
        return Incumbent(self.config.output, current)

    # Statistics

    @abstractmethod
    def statistics_key(self) -> object:
        """Identify the rows that statistics are fitted on."""

    @abstractmethod
    def fit_statistics(self, fields: FieldPlan, split: Split, origin: Origin) -> tuple[Statistics, StatisticsManifest]:
        """Fit statistics on the train rows."""

    # Shards

    @abstractmethod
    def shards_key(self, stats: Statistics) -> Sequence[object]:
        """Return what the shards' key needs, besides the statistics' key, to identify the rows to pack."""

    @abstractmethod
    def rows_to_pack(self, stats: Statistics) -> "Table":
        """Open the rows that go into the shards."""

    @abstractmethod
    def count_rows_to_pack(self, stats: StoredStatistics) -> dict[str, int]:
        """Return the number of those rows in each split."""

    @abstractmethod
    def day_records(self) -> dict[str, DayRecord]:
        """Return what the shards record of each day."""

    # Training

    @abstractmethod
    def starting_point(self) -> StartingPoint:
        """Choose the model's settings and its first weights."""

    # Gates

    @abstractmethod
    def check_plan_can_publish(self) -> None:
        """Refuse `--shards` with a window, and a config without a window if the current model had one.

        Either would publish a model whose days no gate has checked.
        """

    @abstractmethod
    def judge_days(self, bundle_stats: Statistics | None = None) -> list[GateResult]:
        """Apply the gates `label_rate` and `drift` to a window's new days.

        `promote` passes `bundle_stats`, to check its bundle's fields and not the config's.
        """

    @abstractmethod
    def judge_table_label_rate(self, stats: Statistics) -> list[GateResult]:
        """Apply the gate `label_rate` to a whole table: compare its train rows' rate with the incumbent's."""

    @abstractmethod
    def gates_needing_incumbent(self) -> list[Gate]:
        """Return the gates on new data that apply to this job, and that read the incumbent's bundle."""

    @abstractmethod
    def has_validation_rows_of(self, bundle: Bundle) -> bool:
        """Tell whether the source is at hand, and still holds the rows that `bundle` was validated on."""

    @abstractmethod
    def validation_key(self) -> object:
        """Return what a comparison's key needs, besides the shards' id, to identify the validation rows."""

    @abstractmethod
    def rows_to_compare_on(self, source: "Table", release: Release) -> "Table":
        """Return a part of `source` that holds all the validation rows that `release` was not trained on.

        Raises `NotComparableError` if there are none.
        """

    # Publishing

    @abstractmethod
    def days_of_release(self, shards: Shards) -> dict[str, DayRecord]:
        """Return what the release of a model that was trained on `shards` records of each day."""
