"""End a rank that makes no progress. One stuck in a collective can be ended only from outside the interpreter."""

import faulthandler
import math
import time
from typing import Any, Self

STDERR = 2


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._armed_at = seconds, math.inf  # feeding arms it only within its block

    def __enter__(self) -> Self:
        self._armed_at = -math.inf
        self.feed()
        return self

    def feed(self) -> None:
        # Arming starts a thread, which is too dear for every step.
        if (now := time.monotonic()) > self._armed_at + self._seconds / 100:
            faulthandler.dump_traceback_later(self._seconds, exit=True, file=STDERR)
            self._armed_at = now

    def __exit__(self, *error: Any) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._armed_at = math.inf
