"""The source's days beside what the releases recorded of them: which days are new, and their label counts."""

from datetime import date, timedelta
from functools import cached_property

from fieldwise.config.run_config import Config
from fieldwise.gates.label_rates import RECENT_DAYS
from fieldwise.gates.rate_forecast import LabelCount
from fieldwise.store.releases import DayRecord, Releases, current_of
from jobs.nightly.days import SourceDays


class DayHistory:
    """A day is *known* if the current release recorded it and it has not changed since. Any other day is *new*."""

    def __init__(self, config: Config, source: SourceDays, releases: Releases) -> None:
        self._config = config
        self._source = source
        self._releases = releases

    @property
    def new_days(self) -> list[date]:
        return [day for day in self._source.days if day not in self._known_days]

    def label_count(self, day: date) -> LabelCount:
        """Return the day's rows and positives, as the source holds them."""
        return LabelCount(self._source.days[day].rows, self._positives[day])

    def trusted_counts(self) -> dict[date, LabelCount]:
        """Return the label counts of recent days that a release has recorded, even one whose gates were overruled.

        They are taken as the releases recorded them. So days that are all rewritten with the same fault cannot vouch
        for each other.
        """
        window = self._source.window
        newest_day = max(window.splits)
        oldest_day = max(newest_day - timedelta(RECENT_DAYS), window.settings.since or date.min)
        counts = {}
        for release in self._releases:
            if release.is_withdrawn:
                continue
            for text, record in release.days.items():
                day = date.fromisoformat(text)
                is_wanted = oldest_day <= day <= newest_day and day not in window.settings.skip
                if is_wanted and record.positives is not None:
                    counts[day] = LabelCount(record.rows, record.positives)
        for day in self._known_days:
            counts[day] = self.label_count(day)
        return counts

    def records(self) -> dict[str, DayRecord]:
        """Return what a release keeps, so that the next run can tell which days are new and what rate is usual."""
        return {
            str(day): DayRecord(
                fingerprint=contents.fingerprint,
                rows=contents.rows,
                positives=self._positives[day],
                split=self._source.window.splits[day],
            )
            for day, contents in self._source.days.items()
        }

    @cached_property
    def _known_days(self) -> dict[date, DayRecord]:
        current = current_of(self._releases)
        if current is None:
            return {}
        known = {}
        for day, contents in self._source.days.items():
            record = current.days.get(str(day))
            if record and record.fingerprint == contents.fingerprint:
                known[day] = record
        return known

    @cached_property
    def _positives(self) -> dict[date, int]:
        """The positive rows of each day. Only the days that the current release has not counted are scanned."""
        from pipelines.evaluation import count_positives

        counts = {day: record.positives for day, record in self._known_days.items() if record.positives is not None}
        uncounted = [day for day in self._source.days if day not in counts]
        if uncounted:
            counts.update(count_positives(self._source.rows_of(uncounted), self._config.task))
        return counts
