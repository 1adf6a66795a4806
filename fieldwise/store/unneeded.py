"""Find what lies under `output` that no kept release, no running job and no recent result needs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from fieldwise.errors import DamagedError
from fieldwise.store import layout, storage
from fieldwise.store.layout import MadeFrom, ResultKind
from fieldwise.store.lease_files import StoredLease
from fieldwise.store.manifests import is_finished, manifest_file
from fieldwise.store.releases import Releases

CLOCK_STEP = timedelta(seconds=2)  # S3 gives times in whole seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredItem:
    """An entry of a kind's folder: a result, an unfinished attempt, a checkpoint or a learning curve."""

    kind: ResultKind
    name: str
    location: str
    bytes: int
    changed: datetime  # the last change to anything in it
    is_finished: bool
    is_link: bool
    links: tuple[str, ...]  # the symbolic links within it, or the item itself if it is one

    @property
    def key(self) -> str | None:
        return layout.key_in_name(self.name)


def find_unneeded(output: str, leases: Sequence[StoredLease], releases: Releases, cutoff: datetime) -> list[StoredItem]:
    """Return the items that may be removed, each before what it was made from.

    An item is needed if a running job uses it, if it changed after `cutoff`, if a release that has its files names
    it, or if a needed item depends on it.
    """
    items = [item for kind in layout.RESULT_KINDS for item in _list_items(output, kind)]
    dependencies = _Dependencies(output, items)
    wanted = _wanted_for_themselves(items, leases, cutoff)
    kept_releases = [release for release in releases if release.has_files]
    for release in kept_releases:
        for stored in (release.bundle, release.model, release.report):
            wanted += dependencies.items_on_path(layout.resolve(output, stored))
    needed = dependencies.closure(wanted)
    return [item for item in items if item not in needed]


def _wanted_for_themselves(
    items: Sequence[StoredItem], leases: Sequence[StoredLease], cutoff: datetime
) -> list[StoredItem]:
    """Return the items that are in use, recent or permanent."""
    running_jobs = [lease for lease in leases if lease.is_live and lease.used_keys]
    used_keys = {key for lease in running_jobs for key in lease.used_keys}
    # Ranks and cells hold no lease themselves, but whatever they are writing is newer than their job's lease.
    job_starts = [lease.since - CLOCK_STEP for lease in running_jobs]
    unfinished_cutoff = min([cutoff, *job_starts])

    def is_wanted(item: StoredItem) -> bool:
        if item.key in used_keys:
            return True
        if item.is_finished:
            return item.kind.is_permanent or item.changed > cutoff
        return item.changed > unfinished_cutoff

    return [item for item in items if is_wanted(item)]


def _list_items(output: str, kind: ResultKind) -> Iterator[StoredItem]:
    root = kind.folder_in(output)
    for name in filter(layout.is_generated_name, storage.children(root)):
        location = f"{root}/{name}"
        entries = storage.walk(location)
        if not entries:  # another job has just removed it
            continue
        links = tuple(entry.location for entry in entries if entry.is_link)
        is_link = location in links
        if is_link:  # `walk` has not followed it
            has_manifest = is_finished(location)
        else:
            has_manifest = any(entry.location == manifest_file(location) for entry in entries)
        yield StoredItem(
            kind=kind,
            name=name,
            location=location,
            bytes=sum(entry.bytes for entry in entries),
            changed=max(entry.changed for entry in entries),
            is_finished=has_manifest,
            is_link=is_link,
            links=links,
        )


class _Dependencies:
    """Tells which stored items an item needs."""

    def __init__(self, output: str, items: Sequence[StoredItem]) -> None:
        self._output = output
        self._items = items
        self._link_target = cache(storage.link_target)
        self._by_name = {item.name: item for item in items}
        self._by_key: defaultdict[str | None, list[StoredItem]] = defaultdict(list)
        for item in items:
            self._by_key[item.key].append(item)

    def closure(self, wanted: Sequence[StoredItem]) -> set[StoredItem]:
        """Return the wanted items, with all that they need directly or indirectly."""
        needed: set[StoredItem] = set()
        pending = list(wanted)
        while pending:
            item = pending.pop()
            if item not in needed:
                needed.add(item)
                pending += self._needed_by(item)
        return needed

    def items_on_path(self, location: str) -> list[StoredItem]:
        """Return the items that a path leads through, following its links.

        Items are matched by name, because several paths may lead to one `output`.
        """
        names: set[str] = set()
        seen: set[str] = set()
        pending = [location]
        while pending:
            path = pending.pop()
            while path and path not in seen:
                seen.add(path)
                if target := self._link_target(path):
                    pending.append(target)
                path, _, name = path.rpartition("/")
                names.add(name)
        return [self._by_name[name] for name in names if name in self._by_name]

    def _needed_by(self, item: StoredItem) -> list[StoredItem]:
        needed = [other for other in self._by_key[item.key] if other.kind.kept_with == item.kind]
        for link in item.links:
            needed += self.items_on_path(link)
        if item.is_finished and item.kind.made_from:
            needed += self._sources_of(item, item.kind.made_from)
        return needed

    def _sources_of(self, item: StoredItem, made_from: MadeFrom) -> list[StoredItem]:
        """Return the results that the item was made from."""
        try:
            locations = self._source_locations(item, made_from)
        except DamagedError as damage:
            log.warning("%s It may need anything under %s/, so all of that is kept.", damage, made_from.kind.folder)
            return [other for other in self._items if other.kind == made_from.kind]
        sources = []
        for location in locations:
            # Every finished attempt with the key counts, since one may have replaced a damaged one.
            key = layout.key_in_name(location.rpartition("/")[2])
            sources += [attempt for attempt in self._by_key[key] if attempt.is_finished]
            sources += self.items_on_path(location)
        return sources

    def _source_locations(self, item: StoredItem, made_from: MadeFrom) -> list[str]:
        """Read one key of a manifest of any format, so that what a later Fieldwise wrote keeps its sources too."""
        manifest = storage.read_json(manifest_file(item.location), version=None)
        stored = manifest.get(made_from.manifest_key) or []
        if isinstance(stored, str):
            stored = [stored]
        return [layout.resolve(self._output, location) for location in stored]
