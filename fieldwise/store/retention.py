"""Which releases keep their files when `clean` runs."""

from dataclasses import dataclass, replace
from datetime import datetime

from fieldwise.store.releases import Release, Releases, ReleaseStatus, current_of

_STATUS_WITHOUT_FILES = {
    ReleaseStatus.EARLIER: ReleaseStatus.CLEANED,
    ReleaseStatus.WITHDRAWN: ReleaseStatus.DISCARDED,
}


@dataclass(frozen=True)
class Retention:
    """Keeps the current release, the latest ones, the recent ones, and those that the next run may need."""

    keep: int  # how many of the latest usable releases stay
    cutoff: datetime  # a release that was published after this time stays

    def apply(self, releases: Releases) -> Releases:
        """Return the releases, with those that are not kept marked as having no files."""
        kept = self._kept_numbers(releases)
        return [release if release.number in kept else _without_files(release) for release in releases]

    def _kept_numbers(self, releases: Releases) -> set[int]:
        usable = [release for release in releases if release.is_usable]
        kept = {release.number for release in usable[-self.keep :]}
        kept.update(release.number for release in releases if release.published_at > self.cutoff)
        if current := current_of(releases):
            kept.update(_needed_by_next_run(current, releases))
        return kept


def _needed_by_next_run(current: Release, releases: Releases) -> set[int]:
    needed = {current.number}
    # A rerun of the current release's day starts from its parent.
    needed.update(release.number for release in releases if release.model == current.parent)
    if current.newest_day is None:
        # Without a window, a candidate is also compared with the release before a series of losses.
        needed.update(shortfall.since for shortfall in current.shortfall.values())
    return needed


def _without_files(release: Release) -> Release:
    if not release.has_files:
        return release
    return replace(release, status=_STATUS_WITHOUT_FILES[release.status])
