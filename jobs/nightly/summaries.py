"""The summary of one day's rows. A window's statistics are merged from these, so each day is scanned once."""

import logging
from datetime import date

from fieldwise.config.settings import WindowSettings
from fieldwise.store import layout
from fieldwise.store.manifests import Manifest, read_manifest, write_manifest
from fieldwise.store.records import omitted_if_none
from fieldwise.store.stages import Stage
from jobs.nightly.days import SourceDays
from jobs.workspace import Workspace

log = logging.getLogger(__name__)


class DayManifest(Manifest):
    """What is stored beside a day's summary."""

    day: date
    rows: int
    # The window's settings. Early manifests lack them.
    time: str | None = omitted_if_none()
    zone: str | None = omitted_if_none()

    def fits(self, window: WindowSettings) -> bool:
        """Tell whether `window` cuts days as this one was cut. The stage's key may not show that."""
        return self.time in (None, window.time) and self.zone in (None, window.zone)


def ensure_day_summary(workspace: Workspace, source: SourceDays, day: date) -> str:
    """Return the folder of the day's summary, and scan the day if that is not stored yet."""
    from pipelines.day_files import check_summary
    from pipelines.statistics import store_summary

    config = workspace.config
    fields = source.fields
    settings = (*fields.tally_key(), config.task.cache_key())
    stage = Stage(config.output, layout.DAYS, source.fingerprint([day]), settings)
    window = source.window.settings
    for folder in stage.finished(check_summary):
        if read_manifest(folder, DayManifest).fits(window):
            return folder

    listed_rows = source.days[day].rows
    log.info("Summarising %s: %s rows", day, f"{listed_rows:,}")
    with stage.attempt() as folder:
        rows = source.rows_of([day])
        summarised_rows = store_summary(rows, fields, config.task, folder, day.toordinal())
        rows.check_count(summarised_rows)
        workspace.snapshot.check_unchanged()
        write_manifest(folder, DayManifest(day=day, rows=listed_rows, time=window.time, zone=window.zone))
    return folder
