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
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.stats.origin import Origin
from fieldwise.stats.statistics import Statistics
from fieldwise.store.manifests import Manifest
from fieldwise.store.records import omitted_if_none
from fieldwise.store.releases import DayRecord, Release, Releases, current_of, read_releases
from jobs.gates.incumbent import Incumbent
from jobs.gates.verdicts import GateResult
from jobs.stages.publish import is_backfill
from jobs.workspace import Workspace

if TYPE_CHECKING:
    from pipelines.spark.scan import Table
    from training.runs import Parent


class StatisticsManifest(Manifest):
    """What is stored beside fitted statistics."""

    stats_id: str
    rows: dict[str, int] | None = omitted_if_none()  # by split; a window counts its rows by day instead
    days: list[str] = []  # the folders of the days' summaries, relative to `output`


@dataclass(frozen=True)
class StoredStatistics:
    """Statistics, and the folder that holds them."""

    folder: str
    statistics: Statistics

    @property
    def table(self) -> str:
        """The Delta table that shows them to other tools."""
        return f"{self.folder}/table"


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
    # How training starts: "cold", "warm" or "refresh".
    start: str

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
        """What a model of these rows predicts. Given shards know that better than the config does."""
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
        """Identify the rows to pack, as far as the statistics do not."""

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
    def check_publishable(self) -> None:
        """Refuse a job that could publish a model whose days no gate has checked."""

    @abstractmethod
    def judge_days(self, fields: Statistics | None = None) -> list[GateResult]:
        """Apply the gates on new days. `fields` are those of a model that is trained already."""

    @abstractmethod
    def judge_statistics(self, stats: Statistics) -> list[GateResult]:
        """Apply the gates that hold new statistics to the incumbent's."""

    @abstractmethod
    def has_rows_of(self, bundle: Bundle) -> bool:
        """Tell whether the source is at hand, and still holds the rows that `bundle` was validated on."""

    @abstractmethod
    def validation_key(self) -> object:
        """Identify the validation rows, as far as the shards do not."""

    @abstractmethod
    def rows_to_compare_on(self, source: "Table", release: Release) -> "Table":
        """Narrow `source` to where the validation rows that are new to `release` lie.

        Raises `NotComparableError` if there are none.
        """

    # Publishing

    @abstractmethod
    def days_of_release(self, shards: Shards) -> dict[str, DayRecord]:
        """Return what the release of a model that was trained on `shards` records of each day."""
