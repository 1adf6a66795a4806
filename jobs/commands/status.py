"""`fieldwise status`: list the releases."""

from collections.abc import Mapping
from datetime import date
from typing import Self

from fieldwise.store import layout
from fieldwise.store.records import Record
from fieldwise.store.releases import Release, Releases, ReleaseStatus, Shortfall, current_of, read_releases
from jobs.workspace import Workspace

PRINTED_RELEASES = 10


class ReleaseSummary(Record):
    """A release as a user sees it, with full locations."""

    number: int
    status: ReleaseStatus
    stats_id: str
    valid_auc: float
    label: str | None
    positive: list[str]
    forced: bool
    overruled: list[str]
    shortfall: Mapping[str, Shortfall]
    bundle: str
    model: str
    report: str
    newest_day: date | None
    published_at: str  # ISO 8601, to the second

    @classmethod
    def of(cls, output: str, release: Release) -> Self:
        return cls(
            number=release.number,
            status=release.status,
            stats_id=release.stats_id,
            valid_auc=release.valid_auc,
            label=release.label,
            positive=release.positive,
            forced=release.forced,
            overruled=release.overruled,
            shortfall=release.shortfall,
            bundle=layout.resolve(output, release.bundle),
            model=layout.resolve(output, release.model),
            report=layout.resolve(output, release.report),
            newest_day=release.newest_day,
            published_at=release.published_at.isoformat(timespec="seconds"),
        )


class StatusResult(Record):
    current: ReleaseSummary | None
    releases: list[ReleaseSummary]  # the newest first

    @classmethod
    def of(cls, output: str, releases: Releases) -> Self:
        current = current_of(releases)
        return cls(
            current=ReleaseSummary.of(output, current) if current else None,
            releases=[ReleaseSummary.of(output, release) for release in reversed(releases)],
        )


def run(workspace: Workspace) -> StatusResult:
    output = workspace.config.output
    return StatusResult.of(output, read_releases(output))


def describe(result: StatusResult) -> str:
    """Return a table of the latest releases and the current one, followed by the current one's files."""
    current = result.current
    if current is None:
        return "No model is published."
    shown = result.releases[:PRINTED_RELEASES]
    if current not in shown:
        shown.append(current)
    lines = [f"{'Release':9}{'Status':11}{'Newest day':12}{'Valid AUC':11}{'Statistics':18}Published"]
    lines += [_table_row(release) for release in shown]
    lines += [f"Bundle: {current.bundle}", f"Report: {current.report}"]
    return "\n".join(lines)


def _table_row(release: ReleaseSummary) -> str:
    newest_day = str(release.newest_day or "")
    row = (
        f"{release.number:<9}{release.status:11}{newest_day:12}{release.valid_auc:<11.4f}"
        f"{release.stats_id:18}{release.published_at}"
    )
    if remarks := _remarks(release):
        row += f"  ({'; '.join(remarks)})"
    return row


def _remarks(release: ReleaseSummary) -> list[str]:
    remarks = []
    if release.forced:
        remarks.append("forced")
    if release.overruled:
        remarks.append(f"overruled {', '.join(release.overruled)}")
    if shortfall := release.shortfall.get("auc"):
        remarks.append(f"AUC {-shortfall.value:+.4f} since release {shortfall.since}")
    return remarks
