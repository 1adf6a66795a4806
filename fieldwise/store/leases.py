"""Leases keep `clean` and running jobs apart, with no lock and no waiting.

A job first writes that it uses a stage, and then looks whether `clean` is removing it. `clean` first writes what it
will remove, and then looks what jobs use. So however their calls interleave, at least one sees the other and gives way.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from fieldwise.errors import FieldwiseError, ForbiddenError, InputError
from fieldwise.store import layout, storage
from fieldwise.store.lease_files import EXPIRY, Holder, Verb, open_holders, read_leases

RENEW_SECONDS = 60
# A job distrusts its lease after half of the expiry. The other half is left for clocks that differ.
_TRUSTED_SECONDS = EXPIRY.total_seconds() / 2

log = logging.getLogger(__name__)


class Lease:
    """One job's lease on one `output`. It writes nothing until it is first used, and then renews itself."""

    def __init__(self, output: str) -> None:
        self.output = output
        self._holder = Holder.new()
        self._files: set[str] = set()
        self._being_removed: dict[str, frozenset[str]] = {}  # by claimed key, the attempts that `clean` took first
        self._refusal: ForbiddenError | None = None
        self._created_output = False
        self._renewed_at: float | None = None
        self._has_lapsed = False
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def claim(self, key: str) -> frozenset[str]:
        """Protect the attempts at a stage. Return the names of those that `clean` is already removing."""
        if key not in self._being_removed and not self._refusal:
            try:
                self._write(Verb.USES, key)
                self._being_removed[key] = self._announced_removals(key)
            except ForbiddenError as refusal:  # a job that only reads may go on; `confirm` stops one that publishes
                self._refusal = refusal
            except InputError as error:
                raise InputError(f"{error} Choose another `output`.") from None
        return self._being_removed.get(key, frozenset())

    def announce_removal(self, name: str) -> None:
        """Tell other jobs not to take up the attempt of this name."""
        self._write(Verb.REMOVES, name)

    def confirm(self) -> None:
        """Raise unless the lease has held all along. Call this before a step that is only safe if it has."""
        if self._refusal:
            raise self._refusal
        if self._may_have_expired():
            raise FieldwiseError(
                f"This job was suspended or cut off from {self.output} for so long that others may have taken it "
                "for dead. Run it again."
            )

    def close(self) -> None:
        """Stop renewing the lease, and remove its files."""
        self._closed.set()
        if self._renewer.is_alive():
            self._renewer.join()
        try:
            for location in sorted(self._files):
                storage.remove(location)
        except FieldwiseError as error:
            log.warning("%s The lease will expire by itself.", error)
        open_holders.discard(self._holder)
        if self._created_output:
            with suppress(OSError):  # the folders go only if the job has stored nothing
                os.rmdir(layout.leases_folder(self.output))
                os.rmdir(self.output)

    def _announced_removals(self, key: str) -> frozenset[str]:
        live_leases = [lease for lease in read_leases(self.output) if lease.is_live]
        return frozenset(name for lease in live_leases for name in lease.removed_names if name.startswith(key))

    def _write(self, verb: Verb, subject: str = "") -> None:
        if self._holder not in open_holders:
            open_holders.add(self._holder)
            self._created_output = not storage.is_uri(self.output) and not storage.exists(self.output)
        location = self._holder.file(self.output, verb, subject)
        storage.touch(location)
        self._files.add(location)
        if self._renewed_at is None:
            self._renewed_at = time.time()
            self._renewer.start()

    def _keep_renewing(self) -> None:
        while not self._closed.wait(RENEW_SECONDS):
            with suppress(FieldwiseError):  # the next turn may succeed
                self._write(Verb.ALIVE)
                self._has_lapsed = self._may_have_expired()  # a late renewal does not make up for the gap
                self._renewed_at = time.time()

    def _may_have_expired(self) -> bool:
        if self._renewed_at is None:
            return False
        return self._has_lapsed or time.time() - self._renewed_at > _TRUSTED_SECONDS


class _JobLeases(ExitStack):
    """A job's leases: one on its `output`, and one on any other output that it reads, as with --shards."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self.output = output
        self._by_output: dict[str, Lease] = {}

    def lease_on(self, output: str) -> Lease:
        if output not in self._by_output:
            lease = Lease(output)
            self.callback(lease.close)
            self._by_output[output] = lease
        return self._by_output[output]


_current_job: ContextVar[_JobLeases | None] = ContextVar("job", default=None)


@contextmanager
def holding(output: str) -> Iterator[None]:
    """Run a job. `claim` and `use` protect results only within this block, so not in a service or a rank."""
    with _JobLeases(output) as job:
        token = _current_job.set(job)
        try:
            yield
        finally:
            _current_job.reset(token)


def claim(output: str, key: str) -> frozenset[str]:
    """Protect a stage until the job ends. Return the names of its attempts that must not be used."""
    job = _current_job.get()
    if job is None:
        return frozenset()
    if output != job.output:  # this is a stage within another result, which is protected as a whole
        use(output)
        return frozenset()
    return job.lease_on(output).claim(key)


def use(location: str) -> None:
    """Protect the result that `location` lies in until the job ends, or raise if `clean` is already removing it."""
    job = _current_job.get()
    if job is None:
        return
    for attempt in _attempts_behind(location):
        # A bundle that was copied elsewhere keeps its name, but no `clean` runs there.
        if attempt.output != job.output and not _is_output(attempt.output):
            continue
        being_removed = job.lease_on(attempt.output).claim(attempt.key)
        if attempt.name in being_removed:
            raise FieldwiseError(f"`fieldwise clean` is removing {location}. Run this job again when it has ended.")


def confirm() -> None:
    """Raise unless the job's lease on its `output` has held all along."""
    if job := _current_job.get():
        job.lease_on(job.output).confirm()


def _attempts_behind(location: str) -> Iterator[layout.Attempt]:
    """Yield the attempt that the path names, and the one that its links lead to if that is another."""
    paths = dict.fromkeys([location, storage.without_links(location)])
    for path in paths:
        if attempt := layout.attempt_at(path):
            yield attempt


def _is_output(folder: str) -> bool:
    return storage.is_visible(layout.STATS.folder_in(folder))
