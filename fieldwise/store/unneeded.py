"""What lies under `output` that no kept release, no running job and no recent result needs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from fieldwise.errors import DamagedError
from fieldwise.store import storage
from fieldwise.store.layout import BUILT, MADE_FROM, RECORDS, is_ours, key_in
from fieldwise.store.leases import StoredLease
from fieldwise.store.releases import Releases
from fieldwise.store.stages import MANIFEST, is_finished, resolve

CLOCK_STEP = timedelta(seconds=2)  # S3 gives times in whole seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredItem:
    """A result, an unfinished attempt, a checkpoint or a learning curve."""

    kind: str
    name: str
    location: str
    bytes: int
    changed: datetime
    is_finished: bool
    is_link: bool
    links: tuple[str, ...]  # the links within it, or itself

    @property
    def key(self) -> str | None:
        return key_in(self.name)


def find_unneeded(output: str, leases: Sequence[StoredLease], kept: Releases, cutoff: datetime) -> list[StoredItem]:
    """Each comes before what it was made from."""
    items = [item for kind in (*BUILT, *RECORDS) for item in _items_of(output, kind)]
    live = [lease for lease in leases if lease.is_live and lease.used_keys]
    used_keys = {key for lease in live for key in lease.used_keys}
    # Ranks and cells hold no lease of their own, but what they are writing is newer than their job's.
    unfinished_cutoff = min([cutoff, *(lease.since - CLOCK_STEP for lease in live)])

    def is_wanted(item: StoredItem) -> bool:
        if not item.is_finished:
            return item.key in used_keys or item.changed > unfinished_cutoff
        return item.key in used_keys or item.changed > cutoff or item.kind in RECORDS

    graph = _Dependencies(output, items)
    wanted = list(filter(is_wanted, items))
    for release in kept:
        for stored in (release.bundle, release.model, release.report):
            wanted += graph.holding(resolve(output, stored))
    needed = graph.closure(wanted)
    return [item for item in items if item not in needed]


def _items_of(output: str, kind: str) -> Iterator[StoredItem]:
    for name in filter(is_ours, storage.children(f"{output}/{kind}")):
        location = f"{output}/{kind}/{name}"
        if entries := storage.walk(location):
            links = tuple(entry.location for entry in entries if entry.is_link)
            has_manifest = any(entry.location == f"{location}/{MANIFEST}" for entry in entries)
            yield StoredItem(
                kind,
                name,
                location,
                bytes=sum(entry.bytes for entry in entries),
                changed=max(entry.changed for entry in entries),
                is_finished=is_finished(location) if location in links else has_manifest,
                is_link=location in links,
                links=links,
            )


class _Dependencies:
    def __init__(self, output: str, items: Sequence[StoredItem]) -> None:
        self._output = output
        self._items = items
        self._by_name = {item.name: item for item in items}
        self._link_target = cache(storage.link_target)
        self._by_key = defaultdict(list)
        for item in items:
            self._by_key[item.key].append(item)

    def closure(self, wanted: Sequence[StoredItem]) -> set[StoredItem]:
        needed: set[StoredItem] = set()
        pending = list(wanted)
        while pending:
            item = pending.pop()
            if item not in needed:
                needed.add(item)
                pending += self._needed_by(item)
        return needed

    def holding(self, location: str) -> list[StoredItem]:
        """The items that a path leads through. They are known by name, as `output` may be reached in several ways."""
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
        needed = [target for link in item.links for target in self.holding(link)]
        if item.kind == "models":
            needed += [curves for curves in self._by_key[item.key] if curves.kind == "tensorboard"]
        if item.is_finished and item.kind in MADE_FROM:
            needed += self._made_from(item)
        return needed

    def _made_from(self, item: StoredItem) -> list[StoredItem]:
        """Every finished attempt counts, since one may have taken the place of a damaged one."""
        field, kind = MADE_FROM[item.kind]
        try:
            named = storage.read_json(f"{item.location}/{MANIFEST}", None).get(field) or []
        except DamagedError as damage:
            log.warning("%s It may need anything under %s/, so all of that is kept.", damage, kind)
            return [other for other in self._items if other.kind == kind]
        sources = [resolve(self._output, stored) for stored in ([named] if isinstance(named, str) else named)]
        keys = {key_in(source.rpartition("/")[2]) for source in sources}
        attempts = [other for key in keys for other in self._by_key[key] if other.is_finished]
        return attempts + [other for source in sources for other in self.holding(source)]
