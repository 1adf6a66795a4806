"""The table of releases: a Delta table with a row for each model that was published, of which one is current.

A row names a bundle, which holds both the weights and the statistics. So one commit switches both, and of two
writers only one can make it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime
from enum import StrEnum
from typing import Any

import pyarrow as pa

from fieldwise.errors import DamagedError, FieldwiseError, InputError
from fieldwise.store import layout
from fieldwise.store.records import Record, omitted_if_none
from fieldwise.store.small_tables import SmallTable

FORMAT_VERSION = 2
COMMIT_ATTEMPTS = 20

_SCHEMA = pa.schema(
    [
        ("number", pa.int64()),
        ("status", pa.string()),
        ("bundle", pa.string()),
        ("stats_id", pa.string()),
        ("model", pa.string()),
        ("report", pa.string()),
        ("parent", pa.string()),
        ("start", pa.string()),
        ("newest_day", pa.date32()),
        ("valid_auc", pa.float64()),
        ("published_at", pa.timestamp("us", "UTC")),
        ("days", pa.string()),
        ("format_version", pa.int64()),
        # Format 1 lacks the columns from here on.
        ("label", pa.string()),
        ("forced", pa.bool_()),
        ("positive", pa.string()),
        ("overruled", pa.string()),
        ("shortfall", pa.string()),
    ]
)


class ReleaseStatus(StrEnum):
    CURRENT = "current"
    EARLIER = "earlier"  # a later release has replaced it
    WITHDRAWN = "withdrawn"  # it was rolled back
    CLEANED = "cleaned"  # it was earlier, and `clean` has removed its files
    DISCARDED = "discarded"  # it was withdrawn, and `clean` has removed its files


class DayRecord(Record):
    """One day of a release's window. From these, the next run tells which days are new and what label rate is usual."""

    fingerprint: str
    rows: int
    positives: int | None = omitted_if_none()  # format 1 did not count them
    split: str


class Shortfall(Record):
    """What a series of releases has lost in one metric."""

    value: float
    variance: float
    since: int  # the number of the release before the first loss
    # The user's limit when the last loss was published, or 0 for none. The type includes int because 0 and 0.0
    # hash to different stage keys, so reading must not turn one into the other.
    limit: int | float


@dataclass(frozen=True)
class Release:
    """One published model. Its locations are relative to `output`."""

    bundle: str
    stats_id: str
    model: str
    report: str
    valid_auc: float
    parent: str | None = None  # the model that its training started from
    start: str = "cold"  # "cold", "warm" or "refresh", as asked for; `parent` is None if it started cold anyway
    newest_day: date | None = None  # None without a window
    days: Mapping[str, DayRecord] = field(default_factory=dict)  # by ISO date
    number: int = 0
    status: ReleaseStatus = ReleaseStatus.CURRENT
    published_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    label: str | None = None  # None in format 1, where only the statistics name the label
    positive: list[str] = field(default_factory=list)  # the label's positive values; empty for the usual ones
    forced: bool = False
    overruled: list[str] = field(default_factory=list)  # the gates that failed, and that a person passed over
    shortfall: Mapping[str, Shortfall] = field(default_factory=dict)  # by metric

    @property
    def is_current(self) -> bool:
        return self.status == ReleaseStatus.CURRENT

    @property
    def is_usable(self) -> bool:
        """Whether a later run may start from it: it was not rolled back, and its files are there."""
        return self.status in (ReleaseStatus.CURRENT, ReleaseStatus.EARLIER)

    @property
    def is_withdrawn(self) -> bool:
        """Whether it was rolled back, with or without its files."""
        return self.status in (ReleaseStatus.WITHDRAWN, ReleaseStatus.DISCARDED)

    @property
    def has_files(self) -> bool:
        return self.status not in (ReleaseStatus.CLEANED, ReleaseStatus.DISCARDED)


Releases = Sequence[Release]  # the oldest first


def read_releases(output: str) -> Releases:
    return _read_table(SmallTable.open(layout.releases_table(output)))


def current_of(releases: Releases) -> Release | None:
    return next((release for release in releases if release.is_current), None)


def current_bundle(output: str) -> str:
    """Return the folder of the current release's bundle."""
    current = current_of(read_releases(output))
    if current is None:
        raise InputError(f"No model is published in {output}. Run `fieldwise run` first, or pass --bundle.")
    return layout.resolve(output, current.bundle)


def is_backfill(current: Release | None, newest_day: date | None) -> bool:
    """Tell whether a window that ends on `newest_day` ends before that of the current model."""
    if current is None or current.newest_day is None or newest_day is None:
        return False
    return newest_day < current.newest_day


def is_same_model(first: Release, second: Release) -> bool:
    """Tell whether two releases were trained from the same inputs."""
    return layout.key_of(first.model) == layout.key_of(second.model)


def with_current(releases: Releases, new: Release) -> Releases:
    """Return the releases with `new` added as the current one, under the next number."""
    earlier = [
        replace(release, status=ReleaseStatus.EARLIER) if release.is_current else release for release in releases
    ]
    return [*earlier, replace(new, number=len(releases) + 1, status=ReleaseStatus.CURRENT)]


def change_releases(output: str, change: Callable[[Releases], Releases]) -> Releases:
    """Commit what `change` makes of the releases. If another writer commits first, `change` is called on theirs."""
    location = layout.releases_table(output)
    for _ in range(COMMIT_ATTEMPTS):
        table = SmallTable.open(location)
        before = _read_table(table)
        after = change(before)
        if list(after) == list(before):
            return after
        rows = pa.Table.from_pylist([_to_row(release) for release in after], _SCHEMA)
        if table.replace(rows):
            return after
    raise FieldwiseError(f"Other jobs keep changing {location}. Run this one again.")


class _NestedColumns(Record):
    """The fields of a release that the table holds as JSON text."""

    days: Mapping[str, DayRecord] = {}
    positive: list[str] = []
    overruled: list[str] = []
    shortfall: Mapping[str, Shortfall] = {}


class _StoredRelease(Record):
    """Lets pydantic validate a row as a `Release`."""

    release: Release


def _to_row(release: Release) -> dict[str, Any]:
    row = {column.name: getattr(release, column.name) for column in fields(release)}
    for column, value in _NestedColumns.model_validate(row).to_document().items():
        row[column] = json.dumps(value)
    row["format_version"] = FORMAT_VERSION
    return row


def _from_row(row: dict[str, Any], location: str) -> Release:
    version = row.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{location} has format {version}, but this version of Fieldwise reads up to {FORMAT_VERSION}. "
            "Upgrade Fieldwise, or choose another `output`."
        )
    document = dict(row)
    for column in _NestedColumns.model_fields:
        if column in row:
            document[column] = _parse_column(row, column, location)
    return _StoredRelease.from_document({"release": document}, location).release


def _parse_column(row: dict[str, Any], column: str, location: str) -> Any:
    try:
        return json.loads(row[column])
    except (TypeError, ValueError):
        raise DamagedError(f"{location} is damaged: its column `{column}` holds no JSON. Restore the table.") from None


def _read_table(table: SmallTable) -> Releases:
    releases = [_from_row(row, table.location) for row in table.rows()]
    return sorted(releases, key=lambda release: release.number)
