"""The stage `publish`: make a release the current one, in one commit to the table of releases."""

from dataclasses import replace

from fieldwise.errors import FieldwiseError, GateError, InputError
from fieldwise.store.records import Record
from fieldwise.store.releases import (
    Release,
    Releases,
    change_releases,
    current_of,
    is_backfill,
    is_same_model,
    with_current,
)


class WithdrawnRefusal(Record):
    """The verdict on a model that was rolled back."""

    passed: bool = False
    published: bool = False
    failed_fields: list[str] = []
    causes: dict[str, str] = {"(promotion)": "it was rolled back"}


def publish(output: str, candidate: Release, seen: Releases | None) -> bool:
    """Make `candidate` the current release, unless it is a backfill. Return whether it is the current one.

    `seen` are the releases as the gates read them. If another model has become current since, the candidate
    was not compared with it, and this raises an error. It raises a `GateError` if the candidate was rolled
    back. A forced candidate is published even if it is a backfill or was rolled back.
    """
    releases = change_releases(output, lambda latest: _with_candidate(latest, candidate, seen))
    current = current_of(releases)
    return current is not None and current.bundle == candidate.bundle


def _with_candidate(releases: Releases, candidate: Release, seen: Releases | None) -> Releases:
    """Return the releases as they should be once the candidate is published."""
    if candidate.newest_day is None:
        check_current_has_no_window(releases)
    current = current_of(releases)
    if current and current.bundle == candidate.bundle:
        return releases
    if not candidate.forced:
        if is_backfill(current, candidate.newest_day):
            return releases
        _check_not_withdrawn(releases, candidate)
    if current and is_same_model(current, candidate):
        # The model was only exported again, so its release keeps its number.
        updated = replace(
            current,
            bundle=candidate.bundle,
            report=candidate.report,
            model=candidate.model,
            forced=current.forced or candidate.forced,
            overruled=sorted({*current.overruled, *candidate.overruled}),
        )
        return [updated if release is current else release for release in releases]
    if current and seen is not None:
        _check_was_current(current, seen)
    return with_current(releases, candidate)


def check_current_has_no_window(releases: Releases) -> None:
    """Refuse to replace a nightly model with one from a config without a window, which checks no day."""
    current = current_of(releases)
    if current and current.newest_day:
        raise InputError(
            "The current model came from a config with a `window`, and this one did not. "
            "Put the `window` back, or choose another `output`."
        )


def _check_was_current(current: Release, seen: Releases) -> None:
    compared_with = current_of(seen)
    if compared_with is None or not is_same_model(current, compared_with):
        raise FieldwiseError("Another job changed the current model while this one ran. Run this one again.")


def _check_not_withdrawn(releases: Releases, candidate: Release) -> None:
    same_model = [release for release in releases if is_same_model(release, candidate)]
    if same_model and same_model[-1].is_withdrawn:
        raise GateError(
            f"The model {candidate.model} is not published again: it was rolled back. "
            "Use `fieldwise rollback --to` for that.",
            WithdrawnRefusal(),
        )
