"""Export a release's bundle again if it is damaged. The model is the same, so the release keeps its number."""

import logging
from dataclasses import replace

from fieldwise.config.run_config import Config
from fieldwise.config.settings import ExportSettings, TabulateSettings
from fieldwise.errors import DamagedError, InputError
from fieldwise.ranks import is_main_rank
from fieldwise.serving.bundle import Bundle, BundleManifest
from fieldwise.store import layout
from fieldwise.store.manifests import read_manifest
from fieldwise.store.releases import Release, Releases, change_releases, current_of, read_releases
from jobs.audits.parity import ensure_parity_audit
from jobs.stages.export import ensure_bundle

log = logging.getLogger(__name__)


def repair_current(config: Config) -> None:
    """Repair the current release's bundle. If that fails, only warn: the job may still publish a new one."""
    if not is_main_rank():  # under `horovodrun` or `torchrun`, every rank runs the command
        return
    current = current_of(read_releases(config.output))
    if current is None:
        return
    try:
        ensure_whole_bundle(config.output, current)
    except DamagedError as damage:
        log.warning("%s", damage)


def ensure_whole_bundle(output: str, release: Release) -> None:
    """Give the release a new bundle if its own is damaged. Raise DamagedError if none can be exported."""
    try:
        Bundle.read(layout.resolve(output, release.bundle))
    except DamagedError as damage:
        log.warning("The bundle of release %d is exported again. %s", release.number, damage)
        try:
            _export_again(output, release)
        except InputError as obstacle:
            raise DamagedError(
                f"The bundle of release {release.number} is damaged, and cannot be exported again. {obstacle} "
                "Restore it from a copy, go to another release with `fieldwise rollback --to`, or publish a new model."
            ) from obstacle


def _export_again(output: str, damaged: Release) -> None:
    """Export and audit a new bundle, and point the release at it."""
    from training.stored_model import StoredModel  # loads torch

    model = StoredModel(output, layout.resolve(output, damaged.model))
    bundle = ensure_bundle(model, _original_settings(layout.resolve(output, damaged.bundle)))
    audit = ensure_parity_audit(output, bundle)
    if not audit.passed:
        raise InputError(f"The new bundle fails its audit; see {audit.report}.")

    def repaired(release: Release) -> Release:
        if release.number != damaged.number or release.bundle != damaged.bundle:  # another job may have been quicker
            return release
        return replace(
            release, bundle=layout.relative(output, bundle.folder), report=layout.relative(output, audit.report)
        )

    def repair_all(releases: Releases) -> Releases:
        return [repaired(release) for release in releases]

    change_releases(output, repair_all)


def _original_settings(bundle_folder: str) -> ExportSettings:
    """Return the settings that the bundle was exported with. The config's may differ, and have passed no gate."""
    try:
        tabulation = read_manifest(bundle_folder, BundleManifest).tabulation
    except InputError:  # the manifest is damaged too, so the exact model is served
        tabulation = None
    if tabulation is None:
        return ExportSettings()
    return ExportSettings(tabulate=TabulateSettings(points=tabulation.points, tolerance=tabulation.tolerance))
