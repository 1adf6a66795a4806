"""`fieldwise clean`

It looks twice. It announces what the first look finds unneeded, so that no job takes that up, and removes only what
the second look still finds so. Every look-up comes before the first removal, so one that fails costs nothing.
"""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from fieldwise.store import storage
from fieldwise.store.leases import Lease, read_leases
from fieldwise.store.releases import CURRENT, EARLIER, WITHOUT_FILES, Release, Releases, change_releases, read_releases
from fieldwise.store.stages import MANIFEST
from fieldwise.store.unneeded import StoredItem, find_unneeded
from jobs.workspace import Workspace


def run(workspace: Workspace, dry_run: bool = False, keep: int = 3, hours: float = 48) -> dict[str, Any]:
    output = workspace.config.output
    cutoff = datetime.now(UTC) - timedelta(hours=hours)

    def give_up(releases: Releases) -> Releases:
        kept = _kept(releases, keep, cutoff)
        return [
            release if release in kept else replace(release, status=WITHOUT_FILES.get(release.status, release.status))
            for release in releases
        ]

    leases = read_leases(output)
    releases = give_up(read_releases(output))
    unneeded = find_unneeded(output, leases, _with_files(releases), cutoff)
    if not dry_run:
        with closing(Lease(output)) as lease:
            for item in unneeded:
                if item.is_finished:
                    lease.announce_removal(item.name)
            # Leases come before releases: a job gives its lease up only after it has published.
            leases = read_leases(output)
            # The table changes before the files, so that nothing can be rolled back to a model whose files are going.
            releases = change_releases(output, give_up)
            still_unneeded = set(find_unneeded(output, leases, _with_files(releases), cutoff))
            unneeded = [item for item in unneeded if item in still_unneeded]
            for item in unneeded:
                lease.confirm()
                _remove(item)
        for location in (location for lease in leases if not lease.is_live for location in lease.files):
            storage.remove(location)
    return {
        "dry_run": dry_run,
        "removed": [item.location for item in unneeded],
        "bytes": sum(item.bytes for item in unneeded),
        "kept": [release.number for release in _with_files(releases)],
    }


def _kept(releases: Releases, keep: int, cutoff: datetime) -> list[Release]:
    """The current one, the last `keep`, any recent ones, and those that the next run may need.

    A rerun of the current one's day starts from its parent. Without a window, a candidate is also compared with the
    release before a series of losses.
    """
    usable = [release for release in releases if release.status in (CURRENT, EARLIER)]
    parents = {release.parent for release in usable if release.status == CURRENT}
    undated = [release for release in usable if release.status == CURRENT and not release.newest_day]
    before_losses = {shortfall["since"] for release in undated for shortfall in release.shortfall.values()}
    return [
        release
        for release in releases
        if release.status == CURRENT
        or release.model in parents
        or release.number in before_losses
        or release in usable[-keep:]
        or release.published_at > cutoff
    ]


def _with_files(releases: Releases) -> Releases:
    return [release for release in releases if release.status not in WITHOUT_FILES.values()]


def _remove(item: StoredItem) -> None:
    if item.is_finished and not item.is_link:
        storage.remove(f"{item.location}/{MANIFEST}")  # from then on, no job takes it for finished
    storage.remove(item.location)


def describe(result: dict[str, Any]) -> str:
    verb = "Would remove" if result["dry_run"] else "Removed"
    total = f"{verb} {len(result['removed']):,} results of {result['bytes'] / 1e6:,.1f} MB"
    return "\n".join([*result["removed"], f"{total}; kept releases {result['kept']}"])
