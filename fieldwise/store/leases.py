"""Leases keep `clean` and running jobs apart, with no lock and no waiting.

A job first writes that it uses a stage, and then looks whether `clean` is removing it. `clean` first writes what it
will remove, and then looks what jobs use. So however their calls interleave, at least one sees the other and gives way.

A lease is some empty files, `<output>/leases/<holder>.<verb>.<subject>`, so that one listing reads all of them.
"""

import logging
import os
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fieldwise.errors import FieldwiseError, ForbiddenError, InputError
from fieldwise.processes import is_running, machine_id
from fieldwise.store import storage
from fieldwise.store.layout import attempt_at

FOLDER = "leases"
RENEW_SECONDS = 60
EXPIRY = timedelta(hours=1)
EXPIRY_WHILE_RUNNING = timedelta(days=7)  # of a process that can be seen; by then another may have its number
_USES, _REMOVES, _ALIVE = "uses", "removes", "alive"
_FILE = re.compile(r"([0-9a-f]{16}-\d+-[0-9a-f]{8})\.(\w+)\.(.*)")

log = logging.getLogger(__name__)

_open_holders: set[str] = set()  # those of this process


@dataclass(frozen=True)
class StoredLease:
    """A lease as others see it."""

    holder: str
    is_live: bool
    since: datetime
    used_keys: frozenset[str]
    removed_names: frozenset[str]
    files: tuple[str, ...]


def read_leases(output: str) -> list[StoredLease]:
    by_holder = defaultdict(list)
    for entry in storage.walk(f"{output}/{FOLDER}/"):  # with the slash, a folder that is a link is followed
        if match := _FILE.fullmatch(entry.location.rpartition("/")[2]):
            by_holder[match[1]].append((match[2], match[3], entry))
    return [
        StoredLease(
            holder,
            _is_live(holder, renewed=max(entry.changed for _, _, entry in files)),
            since=min(entry.changed for _, _, entry in files),
            used_keys=frozenset(subject for verb, subject, _ in files if verb == _USES),
            removed_names=frozenset(subject for verb, subject, _ in files if verb == _REMOVES),
            files=tuple(entry.location for _, _, entry in files),
        )
        for holder, files in by_holder.items()
    ]


def _is_live(holder: str, renewed: datetime) -> bool:
    machine, process, _ = holder.split("-")
    age = datetime.now(UTC) - renewed
    if machine != machine_id():
        return age < EXPIRY
    if int(process) == os.getpid():
        return holder in _open_holders
    return is_running(int(process)) and age < EXPIRY_WHILE_RUNNING


class Lease:
    """One job's lease on one `output`. It writes nothing until it is first used."""

    def __init__(self, output: str) -> None:
        self.output = output
        self.holder = f"{machine_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._files: set[str] = set()
        self._lost: dict[str, frozenset[str]] = {}  # by key, the attempts that `clean` was first to take
        self._refusal: ForbiddenError | None = None
        self._made_output = False
        self._renewed = 0.0
        self._has_lapsed = False
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def claim(self, key: str) -> frozenset[str]:
        """Protect every attempt at a stage, but for those returned, which `clean` is already removing."""
        if key not in self._lost and not self._refusal:
            try:
                self._write(_USES, key)
                live = [lease for lease in read_leases(self.output) if lease.is_live]
            except ForbiddenError as refusal:  # a job that only reads may go on; `confirm` stops one that publishes
                self._refusal = refusal
            except InputError as error:
                raise InputError(f"{error} Choose another `output`.") from None
            else:
                names = (name for lease in live for name in lease.removed_names)
                self._lost[key] = frozenset(name for name in names if name.startswith(key))
        return self._lost.get(key, frozenset())

    def announce_removal(self, name: str) -> None:
        self._write(_REMOVES, name)

    def confirm(self) -> None:
        """Call this before a step that is safe only if the lease has held all along."""
        if self._refusal:
            raise self._refusal
        if self._renewed and self._lapsed():
            raise FieldwiseError(
                f"This job was suspended or cut off from {self.output} for so long that others may have taken it "
                "for dead. Run it again."
            )

    def close(self) -> None:
        self._closed.set()
        if self._renewer.is_alive():
            self._renewer.join()
        try:
            for location in sorted(self._files):
                storage.remove(location)
        except FieldwiseError as error:
            log.warning("%s The lease will expire by itself.", error)
        _open_holders.discard(self.holder)
        if self._made_output:
            with suppress(OSError):  # they go only if the job has stored nothing
                os.rmdir(f"{self.output}/{FOLDER}")
                os.rmdir(self.output)

    def _write(self, verb: str, subject: str) -> None:
        if self.holder not in _open_holders:
            _open_holders.add(self.holder)
            self._made_output = "://" not in self.output and not storage.exists(self.output)
        location = f"{self.output}/{FOLDER}/{self.holder}.{verb}.{subject}"
        storage.touch(location)
        self._files.add(location)
        if not self._renewed:
            self._renewed = time.time()
            self._renewer.start()

    def _keep_renewing(self) -> None:
        while not self._closed.wait(RENEW_SECONDS):
            with suppress(FieldwiseError):  # the next turn may succeed
                self._write(_ALIVE, "")
                self._has_lapsed = self._lapsed()
                self._renewed = time.time()

    def _lapsed(self) -> bool:
        """Half of the expiry is left for clocks that differ."""
        return self._has_lapsed or time.time() - self._renewed > EXPIRY.total_seconds() / 2


class _JobLeases(ExitStack):
    """A job may also read from other outputs than its own, as with --shards."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self.output = output
        self._by_output: dict[str, Lease] = {}

    def on(self, output: str) -> Lease:
        if output not in self._by_output:
            self._by_output[output] = Lease(output)
            self.callback(self._by_output[output].close)
        return self._by_output[output]


_job: ContextVar[_JobLeases | None] = ContextVar("job", default=None)


@contextmanager
def holding(output: str) -> Iterator[None]:
    """Within the block, `claim` and `use` protect results. Outside it, as in a service or a rank, they do nothing."""
    with _JobLeases(output) as job:
        token = _job.set(job)
        try:
            yield
        finally:
            _job.reset(token)


def claim(output: str, key: str) -> frozenset[str]:
    """Protect a stage. Returns the names of its attempts that must not be used."""
    job = _job.get()
    if job is None:
        return frozenset()
    if output != job.output:  # a stage within another result, which is protected as a whole
        use(output)
        return frozenset()
    return job.on(output).claim(key)


def use(location: str) -> None:
    """Protect the result that `location` lies in, or refuse it if `clean` is already removing it."""
    job = _job.get()
    if job is None:
        return
    aliases = [location] if "://" in location else [location, os.path.realpath(location)]
    for result in filter(None, map(attempt_at, dict.fromkeys(aliases))):
        # A bundle that was copied elsewhere keeps its name, but no `clean` runs there.
        is_in_output = result.output == job.output or storage.is_visible(f"{result.output}/stats")
        if is_in_output and result.name in job.on(result.output).claim(result.key):
            raise FieldwiseError(f"`fieldwise clean` is removing {location}. Run this job again when it has ended.")


def confirm() -> None:
    """Refuse to go on unless the job's lease on its `output` has held all along."""
    if job := _job.get():
        job.on(job.output).confirm()
