"""Stop a job that has made no progress for `train.stall_seconds`."""

import faulthandler
import math
import signal
import threading
import time
from types import FrameType
from typing import Protocol, Self

from fieldwise.errors import FieldwiseError
from fieldwise.host import is_process_claimed
from fieldwise.ranks import launched_rank

STDERR = 2
RESTARTS_PER_TIMEOUT = 100  # restarting a timer can start a thread, which costs too much to do at every step
INTERRUPT_SIGNAL = signal.SIGUSR2


class Watchdog:
    """Within its `with` block, `feed` must be called at least once in `seconds`.

    A stall prints the stack of every thread. Then it ends the process with exit code 1, which is the only way to
    stop a rank that is stuck in a collective. A caller's process, such as a notebook, gets a `FieldwiseError` instead.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timer: _Timer | None = None
        self._restarted_at = -math.inf

    def __enter__(self) -> Self:
        if is_process_claimed() or launched_rank() is not None:
            self._timer = _ExitingTimer(self._seconds)
        else:
            self._timer = _RaisingTimer(self._seconds)
        self._restarted_at = -math.inf
        self.feed()
        return self

    def feed(self) -> None:
        """Report progress. Outside the `with` block this does nothing."""
        if self._timer is None:
            return
        now = time.monotonic()
        if now > self._restarted_at + self._seconds / RESTARTS_PER_TIMEOUT:
            self._timer.restart()
            self._restarted_at = now

    def __exit__(self, *error: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _Timer(Protocol):
    def restart(self) -> None: ...

    def cancel(self) -> None: ...


class _ExitingTimer:
    """Ends the process from outside the interpreter, so it works whatever native code is stuck."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def restart(self) -> None:
        faulthandler.dump_traceback_later(self._seconds, exit=True, file=STDERR)

    def cancel(self) -> None:
        faulthandler.cancel_dump_traceback_later()


class _RaisingTimer:
    """Raises an error in the thread that created it.

    A signal interrupts the main thread as Ctrl-C would. Python cannot interrupt another thread, so that gets the
    error when it next reports progress.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._has_expired = False
        self._cancelled = threading.Event()
        self._thread_id = threading.get_ident()

        self._previous_handler = signal.getsignal(INTERRUPT_SIGNAL)
        is_main_thread = threading.current_thread() is threading.main_thread()
        # A handler that native code installed reads as None, and could not be put back.
        self._can_interrupt = is_main_thread and self._previous_handler is not None
        if self._can_interrupt:
            signal.signal(INTERRUPT_SIGNAL, self._on_signal)

        self._watcher = threading.Thread(target=self._watch, name="fieldwise-watchdog", daemon=True)
        self._watcher.start()

    def restart(self) -> None:
        if self._has_expired:
            raise self._error()
        self._deadline = time.monotonic() + self._seconds

    def cancel(self) -> None:
        self._cancelled.set()
        self._watcher.join()
        if self._can_interrupt:
            signal.signal(INTERRUPT_SIGNAL, self._previous_handler)

    def _watch(self) -> None:
        while not self._cancelled.wait(self._deadline - time.monotonic()):
            if time.monotonic() < self._deadline:
                continue
            self._has_expired = True
            faulthandler.dump_traceback(file=STDERR)
            if self._can_interrupt:
                signal.pthread_kill(self._thread_id, INTERRUPT_SIGNAL)
            # Cleaning up after the error may get stuck on the same cause, so keep watching.
            self._deadline = time.monotonic() + self._seconds

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._has_expired:  # someone else sent it
            if callable(self._previous_handler):
                self._previous_handler(number, frame)
        elif not self._cancelled.is_set():
            raise self._error()

    def _error(self) -> FieldwiseError:
        return FieldwiseError(
            f"Training made no progress for {self._seconds:g} seconds, which is the limit in `train.stall_seconds`. "
            "Standard error shows where it was stuck."
        )
