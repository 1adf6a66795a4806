"""What the stage `stats` stores, and hands to the later stages."""

from dataclasses import dataclass

from fieldwise.stats.statistics import Statistics
from fieldwise.store.manifests import Manifest
from fieldwise.store.records import omitted_if_none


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
