"""How leases are stored, and how to read those of all jobs.

A lease is a set of empty files, `<output>/leases/<holder>.<verb>.<subject>`, so that one listing reads every lease.
"""

import os
import re
import uuid
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple, Self

from fieldwise.processes import is_running, machine_id
from fieldwise.store import layout, storage

# The lease of a job on another machine ends if it is not renewed for this long.
EXPIRY = timedelta(hours=1)
# On this machine a lease lasts while its process runs, but after this long another process may have that number.
EXPIRY_WHILE_RUNNING = timedelta(days=7)

_FILE_NAME = re.compile(
    r"(?P<machine>[0-9a-f]{16})-(?P<process_id>\d+)-(?P<suffix>[0-9a-f]{8})\.(?P<verb>\w+)\.(?P<subject>.*)"
)


class Verb(StrEnum):
    USES = "uses"  # the subject is a stage key
    REMOVES = "removes"  # the subject is the name of an attempt
    ALIVE = "alive"  # there is no subject; the file's time renews the lease


class Holder(NamedTuple):
    """The job that holds a lease."""

    machine: str
    process_id: int
    suffix: str  # random, since one process may run many jobs

    @classmethod
    def new(cls) -> Self:
        return cls(machine_id(), os.getpid(), uuid.uuid4().hex[:8])

    def file(self, output: str, verb: Verb, subject: str) -> str:
        """Return the location of one of this holder's files."""
        return f"{layout.leases_folder(output)}/{self.machine}-{self.process_id}-{self.suffix}.{verb}.{subject}"


# The holders in this process whose leases are open. Their process is running, which says nothing about their jobs.
open_holders: set[Holder] = set()


@dataclass(frozen=True)
class StoredLease:
    """A lease as other jobs see it."""

    is_live: bool
    since: datetime
    used_keys: frozenset[str]
    removed_names: frozenset[str]
    files: tuple[str, ...]


class _LeaseFile(NamedTuple):
    verb: str
    subject: str
    location: str
    changed: datetime


def read_leases(output: str) -> list[StoredLease]:
    """Return every lease on `output`, also those of jobs that have died."""
    by_holder: defaultdict[Holder, list[_LeaseFile]] = defaultdict(list)
    for entry in storage.walk(f"{layout.leases_folder(output)}/"):  # the slash makes it follow a link to the folder
        if name := _FILE_NAME.fullmatch(entry.location.rpartition("/")[2]):
            holder = Holder(name["machine"], int(name["process_id"]), name["suffix"])
            by_holder[holder].append(_LeaseFile(name["verb"], name["subject"], entry.location, entry.changed))
    return [_lease_of(holder, files) for holder, files in by_holder.items()]


def _lease_of(holder: Holder, files: list[_LeaseFile]) -> StoredLease:
    return StoredLease(
        is_live=_is_live(holder, renewed=max(file.changed for file in files)),
        since=min(file.changed for file in files),
        used_keys=frozenset(file.subject for file in files if file.verb == Verb.USES),
        removed_names=frozenset(file.subject for file in files if file.verb == Verb.REMOVES),
        files=tuple(file.location for file in files),
    )


def _is_live(holder: Holder, renewed: datetime) -> bool:
    age = datetime.now(UTC) - renewed
    if holder.machine != machine_id():
        return age < EXPIRY
    if holder.process_id == os.getpid():
        return holder in open_holders
    return is_running(holder.process_id) and age < EXPIRY_WHILE_RUNNING
