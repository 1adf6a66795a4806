"""`fieldwise clean`"""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from fieldwise import storage
from fieldwise.releases import CURRENT, EARLIER, WITHOUT_FILES, Release, Releases, change_releases, read_releases
from fieldwise.stages import MANIFEST, finished_stages, key_of, read_manifest, resolve
from jobs.workspace import Workspace

# What can be built again goes unless a kept model needs it. Records are small, and go only if they are unfinished.
BUILT = (
    "days",
    "stats",
    "shards",
    "models",
    "bundles",
    "audits",
    "baselines",
    "checkpoints",
    "tensorboard",
    "failures",
)
RECORDS = ("drift", "log_audits", "promotions", "cells", "costs", "comparisons")
_OURS = re.compile(r"(\w+_)?[0-9a-f]{16}(-[0-9a-f]{6}|\.npz)?|\.[0-9a-f]{32}\.partial")


def run(workspace: Workspace, dry_run: bool = False, keep: int = 3, hours: float = 48) -> dict[str, Any]:
    output, cutoff = workspace.config.output, datetime.now(UTC) - timedelta(hours=hours)

    def give_up(releases: Releases) -> Releases:
        kept = _kept(releases, keep, cutoff)
        return [
            own if own in kept else replace(own, status=WITHOUT_FILES.get(own.status, own.status)) for own in releases
        ]

    # The table goes first, so that nothing can be rolled back to a model whose files are going.
    releases = give_up(read_releases(output)) if dry_run else change_releases(output, give_up)
    kept = [own for own in releases if own.status not in WITHOUT_FILES.values()]
    entries = {location: storage.usage(location) for location in _entries(output)}
    recent = {location for location, (_, changed) in entries.items() if changed > cutoff}
    # A model that is not published yet may belong to a job that is still running.
    models = {resolve(output, own.model) for own in kept} | (recent & set(finished_stages(output, "models").values()))
    needed = recent | _needed(output, kept, models, recent)
    keys = {key_of(model) for model in models}
    removed = [
        location
        for location in entries
        if location not in needed and not ("/tensorboard/" in location and location[-16:] in keys)
    ]
    for location in () if dry_run else removed:
        storage.remove(f"{location}/{MANIFEST}")  # from then on, no job takes it for finished
        storage.remove(location)
    return {
        "dry_run": dry_run,
        "removed": removed,
        "bytes": sum(entries[location][0] for location in removed),
        "kept": [own.number for own in kept],
    }


def _kept(releases: Releases, keep: int, cutoff: datetime) -> list[Release]:
    """The last `keep`, any recent ones, and the current one's parent, which a rerun of its day starts from."""
    usable = [own for own in releases if own.status in (CURRENT, EARLIER)]
    parents = {own.parent for own in usable if own.status == CURRENT}
    return [own for own in releases if own in usable[-keep:] or own.model in parents or own.published_at > cutoff]


def _entries(output: str) -> Iterator[str]:
    for kind in (*BUILT, *RECORDS):
        for location in (
            f"{output}/{kind}/{name}" for name in storage.children(f"{output}/{kind}") if _OURS.fullmatch(name)
        ):
            if kind in BUILT or not storage.exists(f"{location}/{MANIFEST}"):
                yield location


def _needed(output: str, kept: list[Release], models: set[str], recent: set[str]) -> set[str]:
    """To serve, audit and continue each model: its bundle, report and shards, its statistics and their days."""
    needed = models | {resolve(output, own) for r in kept for own in (r.bundle, r.report.rpartition("/")[0])}
    needed |= {resolve(output, read_manifest(model)["shards"]) for model in models}
    shards = [own for own in finished_stages(output, "shards").values() if own in needed or own in recent]
    stats = {resolve(output, read_manifest(own).get("statistics", "")) for own in shards}
    for folder in (own for own in finished_stages(output, "stats").values() if own in stats or own in recent):
        needed |= {folder, *(resolve(output, day) for day in read_manifest(folder)["days"])}
    return needed


def describe(result: dict[str, Any]) -> str:
    verb = "Would remove" if result["dry_run"] else "Removed"
    total = f"{verb} {len(result['removed']):,} results of {result['bytes'] / 1e6:,.1f} MB"
    return "\n".join([*result["removed"], f"{total}; kept releases {result['kept']}"])
