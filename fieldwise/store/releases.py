"""The Delta table `current`: a row for each model that was published, of which one is the current one.

A row names a bundle, which holds both the weights and the statistics. So one commit switches both, and of two
writers only one can make it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store.small_tables import SmallTable
from fieldwise.store.stages import resolve

FORMAT_VERSION = 2
TABLE = "current"
CURRENT, EARLIER, WITHDRAWN = "current", "earlier", "withdrawn"
WITHOUT_FILES = {EARLIER: "cleaned", WITHDRAWN: "discarded"}  # what `clean` makes of each
ATTEMPTS = 20

_SCHEMA = pa.schema(
    [("number", pa.int64())]
    + [(name, pa.string()) for name in ("status", "bundle", "stats_id", "model", "report", "parent", "start")]
    + [("newest_day", pa.date32()), ("valid_auc", pa.float64()), ("published_at", pa.timestamp("us", "UTC"))]
    + [("days", pa.string()), ("format_version", pa.int64())]
    + [("label", pa.string()), ("forced", pa.bool_())]
    + [(name, pa.string()) for name in ("positive", "overruled", "shortfall")]
)
_AS_JSON = ("days", "positive", "overruled", "shortfall")


@dataclass(frozen=True)
class Release:
    """Its locations are relative to `output`."""

    bundle: str
    stats_id: str
    model: str
    report: str
    valid_auc: float
    parent: str | None = None  # the model that its training started from
    start: str = "cold"  # as `window.start` was
    newest_day: date | None = None
    days: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # as `Cycle.record` gives them
    number: int = 0
    status: str = CURRENT
    published_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    label: str | None = None  # None in a release of format 1, whose statistics tell it
    positive: list[str] = field(default_factory=list)  # the label's positive values; none for the usual ones
    forced: bool = False
    overruled: list[str] = field(default_factory=list)  # the gates that failed, and that a person passed over
    shortfall: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by metric, as `Shortfall`


Releases = Sequence[Release]  # the oldest first


def read_releases(output: str) -> Releases:
    return _parse(SmallTable.open(f"{output}/{TABLE}"))


def current_of(releases: Releases) -> Release | None:
    return next((release for release in releases if release.status == CURRENT), None)


def current_bundle(output: str) -> str:
    if not (current := current_of(read_releases(output))):
        raise InputError(f"No model is published in {output}. Run `fieldwise run` first, or pass --bundle.")
    return resolve(output, current.bundle)


def with_current(releases: Releases, new: Release) -> Releases:
    others = [replace(own, status=EARLIER) if own.status == CURRENT else own for own in releases]
    return [*others, replace(new, number=len(releases) + 1, status=CURRENT)]


def change_releases(output: str, change: Callable[[Releases], Releases]) -> Releases:
    """Commit what `change` makes of the table. If another writer comes first, it decides again on their version."""
    for _ in range(ATTEMPTS):
        table = SmallTable.open(f"{output}/{TABLE}")
        after = change(before := _parse(table))
        lines = [_as_row(release) for release in after]
        if list(after) == list(before) or table.replace(pa.Table.from_pylist(lines, _SCHEMA)):
            return after
    raise FieldwiseError(f"Other jobs keep changing {output}/{TABLE}. Run this one again.")


def _as_row(release: Release) -> dict[str, Any]:
    row = asdict(release)
    return row | {name: json.dumps(row[name]) for name in _AS_JSON} | {"format_version": FORMAT_VERSION}


def _parse(table: SmallTable) -> Releases:
    releases = []
    for line in table.rows():
        if (found := line.pop("format_version", None)) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{table.location} has format {found}, but this release reads up to {FORMAT_VERSION}. "
                "Upgrade Fieldwise, or choose another `output`."
            )
        releases.append(Release(**line | {name: json.loads(line[name]) for name in _AS_JSON if name in line}))
    return sorted(releases, key=lambda release: release.number)
