"""How far a pass over the rows has come, how fast it goes, and how long it has left."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from rich import progress
from rich.console import Console

BAR_SECONDS = 0.2  # between updates on a terminal
LOG_SECONDS = 30.0  # between lines in a log

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speed:
    rows: int = 0  # of all ranks
    seconds: float = 0.0
    waited: float = 0.0  # for data, by this rank's device

    def __add__(self, other: "Speed") -> "Speed":
        return Speed(self.rows + other.rows, self.seconds + other.seconds, self.waited + other.waited)

    def describe(self) -> dict[str, float]:
        return {"rows_per_second": self.rows / self.seconds, "data_wait_share": self.waited / self.seconds}

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, {self.rows / self.seconds:,.0f} rows a second, "
            f"{self.waited / self.seconds:.0%} of the time waiting for data"
        )


class Progress:
    """A bar on a terminal. A scheduled job has none, and gets a line in its log now and then."""

    def __init__(self, activity: str, total_rows: int, done_rows: int = 0, is_shown: bool = True) -> None:
        self._activity, self._total_rows, self._done_rows = activity, total_rows, done_rows
        console = Console(stderr=True)
        self._has_bar = is_shown and console.is_terminal
        self._is_logged = is_shown and not console.is_terminal
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}", markup=False))
        self._bar = progress.Progress(*columns, console=console, transient=True, disable=not self._has_bar)
        self._task = self._bar.add_task(activity, total=total_rows, completed=done_rows)

    def __enter__(self) -> Self:
        self._rows, self._waited = 0, 0.0
        self._started = self._shown = time.perf_counter()
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self._has_bar:
            self._bar.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For other work, after which `speed` counts anew."""
        self.__exit__()
        yield
        self.__enter__()

    def advance(self, rows: int, waited: float) -> None:
        self._rows += rows
        self._done_rows += rows
        self._waited += waited
        now = time.perf_counter()
        if now - self._shown >= (BAR_SECONDS if self._has_bar else LOG_SECONDS):
            self._show(self._rows / (now - self._started))
            self._shown = now

    @property
    def speed(self) -> Speed:
        return Speed(self._rows, time.perf_counter() - self._started, self._waited)

    def _show(self, rows_per_second: float) -> None:
        left = timedelta(seconds=round((self._total_rows - self._done_rows) / rows_per_second))
        share = self._done_rows / self._total_rows
        text = f"{self._activity}: {share:.0%}, {rows_per_second:,.0f} rows a second, {left} left"
        self._bar.update(self._task, description=text, completed=self._done_rows)
        if self._is_logged:
            log.info(text)
