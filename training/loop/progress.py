"""Show how far an epoch has come, how fast it goes, and how long it has left."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

from training.manifest import TrainingSpeed

BAR_SECONDS = 0.2  # between updates on a terminal
LOG_SECONDS = 30.0  # between lines in a log

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speed:
    """The rows that were processed, and the time that it took. Speeds of consecutive periods can be added."""

    rows: int = 0  # of all ranks
    seconds: float = 0.0
    waited: float = 0.0  # the seconds in which this rank's device waited for data

    def __add__(self, other: "Speed") -> "Speed":
        return Speed(self.rows + other.rows, self.seconds + other.seconds, self.waited + other.waited)

    def throughput(self) -> TrainingSpeed:
        return TrainingSpeed(rows_per_second=self.rows / self.seconds, data_wait_share=self.waited / self.seconds)

    def __str__(self) -> str:
        throughput = self.throughput()
        return (
            f"{self.seconds:.1f} s, {throughput.rows_per_second:,.0f} rows a second, "
            f"{throughput.data_wait_share:.0%} of the time waiting for data"
        )


class Progress:
    """A progress bar on a terminal. Without a terminal, as in a scheduled job, it logs a line now and then."""

    def __init__(self, activity: str, total_rows: int, done_rows: int = 0, is_shown: bool = True) -> None:
        self._activity = activity
        self._total_rows = total_rows
        self._done_rows = done_rows
        self._rows_since_start = 0
        self._seconds_waited = 0.0
        self._started_at = 0.0
        self._shown_at = 0.0

        console = Console(stderr=True)
        self._has_bar = is_shown and console.is_terminal
        self._is_logged = is_shown and not console.is_terminal
        self._update_seconds = BAR_SECONDS if self._has_bar else LOG_SECONDS
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}", markup=False))
        self._bar = progress.Progress(*columns, console=console, transient=True, disable=not self._has_bar)
        self._task = self._bar.add_task(activity, total=total_rows, completed=done_rows)

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hide the bar during other work. Afterwards, `speed` counts from zero again."""
        self._stop()
        yield
        self._start()

    def advance(self, rows: int, waited: float) -> None:
        """Count one step's rows, and the seconds for which it `waited` for them."""
        self._rows_since_start += rows
        self._done_rows += rows
        self._seconds_waited += waited
        now = time.perf_counter()
        if now - self._shown_at >= self._update_seconds:
            self._show(self._rows_since_start / (now - self._started_at))
            self._shown_at = now

    @property
    def speed(self) -> Speed:
        """The speed since the start, or since the latest pause."""
        return Speed(self._rows_since_start, time.perf_counter() - self._started_at, self._seconds_waited)

    def _start(self) -> None:
        self._rows_since_start = 0
        self._seconds_waited = 0.0
        self._started_at = time.perf_counter()
        self._shown_at = self._started_at
        if self._has_bar:
            self._bar.start()

    def _stop(self) -> None:
        if self._has_bar:
            self._bar.stop()

    def _show(self, rows_per_second: float) -> None:
        time_left = timedelta(seconds=round((self._total_rows - self._done_rows) / rows_per_second))
        share_done = self._done_rows / self._total_rows
        text = f"{self._activity}: {share_done:.0%}, {rows_per_second:,.0f} rows a second, {time_left} left"
        self._bar.update(self._task, description=text, completed=self._done_rows)
        if self._is_logged:
            log.info(text)
