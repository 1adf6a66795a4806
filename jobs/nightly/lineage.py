"""Which earlier release a nightly run continues from, and how."""

from datetime import date

from fieldwise.data.window import Window
from fieldwise.store.releases import Release, Releases, current_of


def start_of(releases: Releases, window: Window) -> str:
    """Return how training starts: "cold", "warm" or "refresh"."""
    configured = window.settings.start
    current = current_of(releases)
    if configured == "warm" and current and current.newest_day == max(window.splits):
        # This night has been published before. A scheduler's retry must not undo a refresh or a cold start.
        return current.start
    return configured


def parent_of(releases: Releases, window: Window) -> Release | None:
    """Return the last release from before the window's newest day that has not seen its held-out days.

    So a rerun starts where the first run did, and a backfill learns nothing from its future.
    """
    newest_day = max(window.splits)
    for release in reversed(releases):
        is_older = (release.newest_day or date.min) < newest_day
        if release.is_usable and is_older and not _has_seen_held_out_days(release, window):
            return release
    return None


def trained_days(release: Release) -> dict[date, str]:
    """Return the days that a release was trained on, each with the fingerprint that it had then."""
    return {
        date.fromisoformat(day): record.fingerprint for day, record in release.days.items() if record.split == "train"
    }


def last_trained_day(release: Release) -> date:
    """Return the newest day that a release was trained on, or `date.min` if it was trained without a window."""
    return max(trained_days(release), default=date.min)


def _has_seen_held_out_days(release: Release, window: Window) -> bool:
    first_held_out = min(day for day, split in window.splits.items() if split != "train")
    if release.newest_day is None:
        # It was trained without a window, so it may have seen any row from before it was published.
        return release.published_at > window.midnight(first_held_out)
    return last_trained_day(release) >= first_held_out
