"""`fieldwise status`"""

from typing import Any

from fieldwise.store.releases import Release, Releases, current_of, read_releases
from fieldwise.store.stages import resolve
from jobs.workspace import Workspace

PRINTED = 10


def run(workspace: Workspace) -> dict[str, Any]:
    return summarise(workspace.config.output, read_releases(workspace.config.output))


def summarise(output: str, releases: Releases) -> dict[str, Any]:
    def line(release: Release) -> dict[str, Any]:
        return (
            {key: getattr(release, key) for key in ("number", "status", "stats_id", "valid_auc")}
            | {key: getattr(release, key) for key in ("label", "positive", "forced", "overruled", "shortfall")}
            | {key: resolve(output, getattr(release, key)) for key in ("bundle", "model", "report")}
            | {"newest_day": release.newest_day and str(release.newest_day)}
            | {"published_at": release.published_at.isoformat(timespec="seconds")}
        )

    current = current_of(releases)
    return {"current": current and line(current), "releases": [line(release) for release in reversed(releases)]}


def describe(result: dict[str, Any]) -> str:
    if not (current := result["current"]):
        return "No model is published."
    lines = [f"{'Release':9}{'Status':11}{'Newest day':12}{'Valid AUC':11}{'Statistics':18}Published"]
    lines += [
        f"{own['number']:<9}{own['status']:11}{own['newest_day'] or '':12}{own['valid_auc']:<11.4f}"
        f"{own['stats_id']:18}{own['published_at']}{_remark(own)}"
        for place, own in enumerate(result["releases"])
        if place < PRINTED or own == current
    ]
    return "\n".join([*lines, f"Bundle: {current['bundle']}", f"Report: {current['report']}"])


def _remark(release: dict[str, Any]) -> str:
    remarks = ["forced"] if release["forced"] else []
    if release["overruled"]:
        remarks.append(f"overruled {', '.join(release['overruled'])}")
    if shortfall := release["shortfall"].get("auc"):
        remarks.append(f"AUC {-shortfall['value']:+.4f} since release {shortfall['since']}")
    return f"  ({'; '.join(remarks)})" if remarks else ""
