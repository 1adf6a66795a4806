"""Find out whether other processes run, and end those that this one has started."""

import os
import socket
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from fieldwise.store.storage import digest

GRACE_SECONDS = 10  # between asking a process to stop and killing it
POLL_SECONDS = 0.02
STARTING_CPU_SECONDS = 0.5  # a process that has used less is taken to be still starting


@cache
def machine_id() -> str:
    """Return an id that is shared by exactly those processes that see each other's process ids.

    Two containers on one host get different ids. Where Linux does not tell, the id is unique to this process.
    """
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest(socket.gethostname(), boot_id, os.readlink("/proc/self/ns/pid"))
    except OSError:
        return uuid.uuid4().hex[:16]


def is_running(process_id: int) -> bool:
    """Return whether the process is alive. One that this user may not inspect counts as alive."""
    with suppress(psutil.Error):
        if psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE:
            return False
    return bool(psutil.pid_exists(process_id))


def child_ids() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def end_children(but: Collection[int] = ()) -> None:
    """End this process's children and all their descendants, except for the children whose ids are in `but`.

    They are first asked to stop, so that Java can remove its temporary files.
    """
    processes = []
    for child_id in child_ids().difference(but):
        processes += _suspend_tree(child_id)
    for process in processes:
        with suppress(psutil.Error):
            _ask_to_stop(process)
    deadline = time.monotonic() + GRACE_SECONDS
    while any(is_running(process.pid) for process in processes) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _ask_to_stop(suspended: psutil.Process) -> None:
    cpu_times = suspended.cpu_times()
    if cpu_times.user + cpu_times.system < STARTING_CPU_SECONDS:
        suspended.kill()  # Java has no files to remove yet, and prints an error if it is asked to stop so early
    else:
        suspended.terminate()
        suspended.resume()


def _suspend_tree(process_id: int) -> list[psutil.Process]:
    """List a process and its descendants. Each is suspended first, so that it starts no child behind the listing."""
    tree = []
    with suppress(psutil.Error):
        process = psutil.Process(process_id)
        process.suspend()
        tree.append(process)
        for child in process.children():
            tree += _suspend_tree(child.pid)
    return tree
