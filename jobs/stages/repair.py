"""Export a release's bundle again if it is damaged. The model is the same, so the release keeps its place."""

import logging
from contextlib import suppress
from dataclasses import replace

from fieldwise.config.loading import Config
from fieldwise.config.settings import ExportSettings, TabulateSettings
from fieldwise.errors import DamagedError, InputError
from fieldwise.serving.bundle import FORMAT_VERSION, Bundle
from fieldwise.store.releases import Release, Releases, change_releases, current_of, read_releases
from fieldwise.store.stages import read_manifest, relative, resolve

log = logging.getLogger(__name__)


def repair_current(config: Config) -> None:
    """If that cannot be done, the job goes on: it may yet publish a model that is whole."""
    if current := current_of(read_releases(config.output)):
        try:
            ensure_whole_bundle(config.output, current)
        except DamagedError as damage:
            log.warning("%s", damage)


def ensure_whole_bundle(output: str, release: Release) -> None:
    try:
        Bundle.read(resolve(output, release.bundle))
    except DamagedError as damage:
        log.warning("The bundle of release %d is exported again. %s", release.number, damage)
        try:
            _export_again(output, release)
        except InputError as obstacle:
            raise DamagedError(
                f"The bundle of release {release.number} is damaged, and cannot be exported again. {obstacle} "
                "Restore it from a copy, go to another release with `fieldwise rollback --to`, or publish a new model."
            ) from obstacle


def _exported_with(bundle: str) -> ExportSettings:
    """Not today's settings, which have passed no gate. If the bundle no longer tells, the exact model is served."""
    with suppress(InputError):
        if tabulation := read_manifest(bundle, FORMAT_VERSION)["tabulation"]:
            settings = TabulateSettings(points=tabulation["points"], tolerance=tabulation["tolerance"])
            return ExportSettings(tabulate=settings)
    return ExportSettings()


def _export_again(output: str, release: Release) -> None:
    from jobs.commands.audit import audit_bundle
    from jobs.commands.export import ensure_bundle
    from training.runs import StoredModel

    settings = _exported_with(resolve(output, release.bundle))
    bundle = ensure_bundle(StoredModel(output, resolve(output, release.model)), settings)
    verdict = audit_bundle(output, bundle, reuse=True)
    if not verdict["passed"]:
        raise InputError(f"The new bundle fails its audit; see {verdict['report']}.")

    def point_at_new_bundle(releases: Releases) -> Releases:
        return [
            replace(row, bundle=relative(output, bundle.folder), report=relative(output, verdict["report"]))
            if (row.number, row.bundle) == (release.number, release.bundle)
            else row
            for row in releases
        ]

    change_releases(output, point_at_new_bundle)
