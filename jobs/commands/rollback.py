"""`fieldwise rollback`"""

from dataclasses import replace
from typing import Any

from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store.releases import (
    CURRENT,
    EARLIER,
    WITHDRAWN,
    WITHOUT_FILES,
    Release,
    Releases,
    change_releases,
    current_of,
    read_releases,
)
from jobs.commands.status import describe, summarise
from jobs.stages.repair import ensure_whole_bundle
from jobs.workspace import Workspace

__all__ = ["describe", "run"]

_OVERTAKEN = "Another job changed the releases just now. See `fieldwise status`, and try again."


def run(workspace: Workspace, to: int | None = None) -> dict[str, Any]:
    output = workspace.config.output
    target = _target(read_releases(output), to)
    ensure_whole_bundle(output, target)
    before = read_releases(output)  # with the new bundle, if it was exported again
    if _target(before, to).number != target.number:
        raise FieldwiseError(_OVERTAKEN)

    def change(releases: Releases) -> Releases:
        if list(releases) != list(before):
            raise FieldwiseError(_OVERTAKEN)
        return [replace(release, status=_status_after(release, target)) for release in releases]

    return summarise(output, change_releases(output, change))


def _target(releases: Releases, number: int | None) -> Release:
    if not (current := current_of(releases)):
        raise InputError("No model is published, so there is nothing to roll back.")
    if number is None:
        found = [own for own in releases if own.status == EARLIER and own.number < current.number]
    else:
        found = [own for own in releases if own.number == number]
    if not found:
        raise InputError(
            f"There is no {'earlier release' if number is None else f'release {number}'}. See `fieldwise status`."
        )
    if found[-1].status in WITHOUT_FILES.values():
        raise InputError(f"`fieldwise clean` has removed release {number}. See `fieldwise status` for the others.")
    return found[-1]


def _status_after(release: Release, target: Release) -> str:
    """Whatever came after the target is withdrawn, so that no rerun publishes it or starts from it."""
    if release.number == target.number:
        return CURRENT
    if release.status not in (CURRENT, EARLIER):
        return release.status
    return WITHDRAWN if release.number > target.number else EARLIER
