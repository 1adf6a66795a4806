"""What Fieldwise must know of other processes: whether they run, how to end its own, and what a fork inherits."""

import ctypes
import os
import socket
import time
import uuid
import weakref
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from fieldwise.store.storage import digest

ENDING_SECONDS = 10
STARTING_CPU_SECONDS = 0.5

_kept_after_fork: weakref.WeakSet[Any] = weakref.WeakSet()


@cache
def machine_id() -> str:
    """Processes with the same id see each other's numbers. Two containers on one host do not."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest(socket.gethostname(), boot, os.readlink("/proc/self/ns/pid"))
    except OSError:
        return uuid.uuid4().hex[:16]


def is_running(process_id: int) -> bool:
    """A process that this user may not see still counts."""
    with suppress(psutil.Error):
        if psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE:
            return False
    return bool(psutil.pid_exists(process_id))


def child_ids() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def end_children(but: Collection[int] = ()) -> None:
    """End all that this process has started, and all that those have. Java gets time to remove its files."""
    processes = [process for child in child_ids() if child not in but for process in _suspend_tree(child)]
    for process in processes:
        with suppress(psutil.Error):
            if _is_still_starting(process):
                process.kill()
            else:
                process.terminate()
                process.resume()
    deadline = time.monotonic() + ENDING_SECONDS
    while any(is_running(process.pid) for process in processes) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _is_still_starting(process: psutil.Process) -> bool:
    """Java has no files to remove yet, and prints an error if it is asked to stop so early."""
    used = process.cpu_times()
    return bool(used.user + used.system < STARTING_CPU_SECONDS)


def _suspend_tree(process_id: int) -> list[psutil.Process]:
    """A suspended process starts no child that the listing would miss."""
    tree = []
    with suppress(psutil.Error):
        process = psutil.Process(process_id)
        process.suspend()
        tree.append(process)
        for child in process.children():
            tree += _suspend_tree(child.pid)
    return tree


def keep_after_fork(owner_of_threads: object) -> None:
    """A forked child never frees this object, since that would wait for threads which only the parent has."""
    _kept_after_fork.add(owner_of_threads)


def _keep_inherited() -> None:
    for inherited in _kept_after_fork:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))  # a list would be freed when Python exits


os.register_at_fork(after_in_child=_keep_inherited)
