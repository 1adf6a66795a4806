"""`fieldwise rollback`: make another release the current one."""

from dataclasses import replace

from fieldwise.errors import DamagedError, FieldwiseError, InputError
from fieldwise.store.releases import Release, Releases, ReleaseStatus, change_releases, current_of, read_releases
from jobs.commands import status
from jobs.stages.repair import ensure_whole_bundle
from jobs.workspace import Workspace

_OVERTAKEN = "Another job changed the releases just now. See `fieldwise status`, and try again."


def run(workspace: Workspace, to: int | None = None) -> status.StatusResult:
    """Go to the release numbered `to`, or else to the last one before the current one."""
    output = workspace.config.output
    target = _find_target(read_releases(output), to)
    try:
        ensure_whole_bundle(output, target)
    except DamagedError:
        _check_still_target(read_releases(output), to, target)  # it is no damage if `clean` has just removed it
        raise
    expected = read_releases(output)  # these have the new bundle, if it was exported again
    _check_still_target(expected, to, target)

    def switch_to_target(releases: Releases) -> Releases:
        if list(releases) != list(expected):
            raise FieldwiseError(_OVERTAKEN)
        return [replace(release, status=_status_after(release, target)) for release in releases]

    return status.StatusResult.of(output, change_releases(output, switch_to_target))


def describe(result: status.StatusResult) -> str:
    return status.describe(result)


def _check_still_target(releases: Releases, number: int | None, target: Release) -> None:
    if _find_target(releases, number).number != target.number:
        raise FieldwiseError(_OVERTAKEN)


def _find_target(releases: Releases, number: int | None) -> Release:
    current = current_of(releases)
    if current is None:
        raise InputError("No model is published, so there is nothing to roll back.")
    if number is None:
        return _release_before(releases, current)
    return _release_numbered(releases, number)


def _release_before(releases: Releases, current: Release) -> Release:
    for release in reversed(releases):
        if release.is_usable and release.number < current.number:
            return release
    raise InputError("There is no earlier release. See `fieldwise status`.")


def _release_numbered(releases: Releases, number: int) -> Release:
    release = next((release for release in releases if release.number == number), None)
    if release is None:
        raise InputError(f"There is no release {number}. See `fieldwise status`.")
    if not release.has_files:
        raise InputError(f"`fieldwise clean` has removed release {number}. See `fieldwise status` for the others.")
    return release


def _status_after(release: Release, target: Release) -> ReleaseStatus:
    if release.number == target.number:
        return ReleaseStatus.CURRENT
    if not release.is_usable:
        return release.status
    if release.number > target.number:
        return ReleaseStatus.WITHDRAWN  # so that no rerun publishes it again or starts from it
    return ReleaseStatus.EARLIER
