"""`fieldwise clean`: remove the results that nothing needs any more. It is safe beside running jobs.

It looks twice. It announces what the first look finds unneeded, so that no job takes that up, and removes only what
the second look still finds unneeded. Every look-up comes before the first removal, so one that fails costs nothing.
"""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta

from fieldwise.store import storage
from fieldwise.store.lease_files import StoredLease, read_leases
from fieldwise.store.leases import Lease
from fieldwise.store.manifests import manifest_file
from fieldwise.store.records import Record
from fieldwise.store.releases import Releases, change_releases, read_releases
from fieldwise.store.retention import Retention
from fieldwise.store.unneeded import StoredItem, find_unneeded
from jobs.workspace import Workspace


class CleanResult(Record):
    dry_run: bool
    removed: list[str]  # locations
    bytes: int
    kept: list[int]  # the numbers of the releases that still have their files


def run(workspace: Workspace, dry_run: bool = False, keep: int = 3, hours: float = 48) -> CleanResult:
    """Keep the last `keep` releases, and everything from the last `hours`."""
    output = workspace.config.output
    retention = Retention(keep, cutoff=datetime.now(UTC) - timedelta(hours=hours))
    leases = read_leases(output)
    releases = retention.apply(read_releases(output))
    unneeded = find_unneeded(output, leases, releases, retention.cutoff)
    if dry_run:
        return _result(unneeded, releases, dry_run=True)
    return _remove_if_still_unneeded(output, unneeded, retention)


def _remove_if_still_unneeded(output: str, candidates: Sequence[StoredItem], retention: Retention) -> CleanResult:
    with closing(Lease(output)) as lease:
        _announce(candidates, lease)
        # Leases are read before releases, because a job gives up its lease only after it has published.
        leases = read_leases(output)
        # The table changes before the files, so that nothing can be rolled back to a model whose files are going.
        releases = change_releases(output, retention.apply)
        still_unneeded = set(find_unneeded(output, leases, releases, retention.cutoff))
        removed = [item for item in candidates if item in still_unneeded]
        for item in removed:
            lease.confirm()
            _remove(item)
    _remove_dead_leases(leases)
    return _result(removed, releases, dry_run=False)


def _result(removed: Sequence[StoredItem], releases: Releases, dry_run: bool) -> CleanResult:
    return CleanResult(
        dry_run=dry_run,
        removed=[item.location for item in removed],
        bytes=sum(item.bytes for item in removed),
        kept=[release.number for release in releases if release.has_files],
    )


def _announce(items: Sequence[StoredItem], lease: Lease) -> None:
    for item in items:
        if item.is_finished:  # no job takes up an unfinished one
            lease.announce_removal(item.name)


def _remove(item: StoredItem) -> None:
    if item.is_finished and not item.is_link:
        storage.remove(manifest_file(item.location))  # from then on, no job takes it for finished
    storage.remove(item.location)


def _remove_dead_leases(leases: Sequence[StoredLease]) -> None:
    for lease in leases:
        if not lease.is_live:
            for location in lease.files:
                storage.remove(location)


def describe(result: CleanResult) -> str:
    verb = "Would remove" if result.dry_run else "Removed"
    total = f"{verb} {len(result.removed):,} results of {result.bytes / 1e6:,.1f} MB"
    return "\n".join([*result.removed, f"{total}; kept releases {result.kept}"])
