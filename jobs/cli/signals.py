"""End a command on SIGINT or SIGTERM: with no process left behind, and without the libraries' stack traces."""

import os
import signal
from types import FrameType

from fieldwise.processes import end_children


class SignalWatch:
    """Takes over both signals for the rest of the process."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._stderr = os.dup(2)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # as for a shell's background job
                signal.signal(number, self._stop)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        self.received = signal.Signals(number)
        with open(os.devnull, "wb") as nowhere:  # each library complains of the call that it was in
            os.dup2(nowhere.fileno(), 2)
        # Java goes first. Its tasks would write into an attempt that is being removed.
        end_children()
        raise KeyboardInterrupt  # py4j knows this one, and drops the connection that awaits an answer

    def announce(self) -> dict[str, str | int]:
        """Print the one line, and return the result."""
        assert self.received
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        message = f"Stopped by {self.received.name}. Finished stages are kept for the next run."
        os.write(self._stderr, f"{message}\n".encode())
        return {"error": message, "exit_code": 128 + self.received}
