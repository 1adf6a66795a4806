"""End a command on SIGINT or SIGTERM, with no process left behind and without the libraries' stack traces."""

import os
import signal
from types import FrameType

from fieldwise.errors import ErrorReport
from fieldwise.processes import end_children
from jobs.cli.exit_codes import SIGNAL_OFFSET

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STDERR = 2


class SignalWatch:
    """Handles both signals for the rest of the process, by raising `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._real_stderr = os.dup(_STDERR)
        for number in _SIGNALS:
            # A signal that is ignored, as SIGINT is in a shell's background job, stays ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)

    def announce(self) -> ErrorReport:
        """Print the one line that says which signal came, and return the report. Further signals are ignored."""
        assert self.received
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        message = f"Stopped by {self.received.name}. Finished stages are kept for the next run."
        os.write(self._real_stderr, f"{message}\n".encode())
        return ErrorReport(message, SIGNAL_OFFSET + self.received)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self.received = signal.Signals(number)
        # Standard error is silenced, because each library would complain of the call that it was in.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        # Java ends first. Its tasks would otherwise write into a stage's folder while that is being removed.
        end_children()
        # py4j knows this exception, and drops the connection on which it waits for an answer.
        raise KeyboardInterrupt
