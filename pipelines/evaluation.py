"""The scans of labelled rows behind the gates: each day's positives, and two bundles' scores of the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.config.run_config import Config
from fieldwise.data.numbers import to_weights
from fieldwise.data.split import TRAIN, VALID, Split
from fieldwise.data.tasks import Task
from fieldwise.data.window import Window, day_from_number
from fieldwise.errors import InputError
from fieldwise.gates.unseen_rows import SCORED, refused, score_pair
from fieldwise.serving.bundle import Bundle
from pipelines.days import RowsOfDays
from pipelines.scoring import BundleOnWorkers
from pipelines.spark.scan import Batches, Table

_DAY_COUNTS = pa.schema([("day", pa.int64()), ("rows", pa.int64()), ("positives", pa.int64())])


def count_positives(table: RowsOfDays, task: Task) -> dict[date, int]:
    """Count the task's positive rows on each day."""
    scan = table.scan([*task.columns, table.window.settings.time])
    counts = scan.map(partial(_count_by_day, table.window, task), _DAY_COUNTS).toArrow()
    table.check_count(sum(counts["rows"].to_pylist()))
    totals = counts.group_by("day").aggregate([("positives", "sum")])
    return {day_from_number(total["day"]): total["positives_sum"] for total in totals.to_pylist()}


def _count_by_day(window: Window, task: Task, _spark_task: int, blocks: Iterator[pa.Table]) -> Batches:
    for block in blocks:
        days, day_indices = np.unique(window.days_of(block[window.settings.time]), return_inverse=True)
        is_positive = task.positives(task.read(block))
        counts = {"day": days, "rows": np.bincount(day_indices), "positives": np.bincount(day_indices, is_positive)}
        yield pa.record_batch(counts).cast(_DAY_COUNTS)


@dataclass(frozen=True)
class HeldOut:
    """The rows that the candidate validates on, and that the current model was not trained on.

    A split that is None rules out no row.
    """

    candidate: Split | None
    current: Split | None
    share: float  # the share of those rows to draw at random

    @property
    def columns(self) -> list[str]:
        """The columns that `choose` reads."""
        columns = []
        for split in (self.candidate, self.current):
            if split:
                columns += split.columns
        return columns

    def choose(self, block: pa.Table, generator: np.random.Generator) -> NDArray[np.bool_]:
        is_chosen = generator.random(len(block)) < self.share
        if self.candidate:
            is_chosen &= self.candidate.assign(block) == VALID
        if self.current:
            is_chosen &= self.current.assign(block) != TRAIN
        return is_chosen


def score_held_out(table: Table, held_out: HeldOut, candidate: Bundle, current: Bundle, config: Config) -> pa.Table:
    """Score the held-out rows with both models, and return them as `SCORED`."""
    task = config.task
    weight = config.weight
    candidate_on_workers = BundleOnWorkers.of(candidate)
    current_on_workers = BundleOnWorkers.of(current)

    def score(spark_task: int, blocks: Iterator[pa.Table]) -> Batches:
        generator = np.random.default_rng(spark_task)
        candidate_scorer = candidate_on_workers.load()
        current_scorer = current_on_workers.load()
        for block in blocks:
            try:
                rows = block.filter(held_out.choose(block, generator))
            except InputError as refusal:  # the current model's split column has changed
                yield refused(refusal)
                continue
            if not len(rows):
                continue
            weights = to_weights(rows[weight], weight) if weight else np.ones(len(rows))
            labels = task.read(rows).astype(np.float64)
            yield score_pair(rows, labels, weights.astype(np.float64), candidate_scorer, current_scorer)

    present = set(table.columns)
    columns = [name for name in [*candidate.statistics.fields, *current.statistics.fields] if name in present]
    columns += [*held_out.columns, *task.columns]
    if weight:
        columns.append(weight)
    scan = table.scan(dict.fromkeys(columns), _read_as_numbers(candidate, current, config))
    return scan.map(score, SCORED).toArrow()


def _read_as_numbers(candidate: Bundle, current: Bundle, config: Config) -> set[str]:
    """Choose the columns that the reader of a text file parses as numbers.

    A field that only the current model has stays text, since it may hold no numbers any more. The scorer then parses
    it. But the scorer knows no decimal comma, so in such a file the reader must parse those fields too.
    """
    names = set(candidate.statistics.read_as_numbers)
    if config.source.options.decimal == ",":
        names |= set(current.statistics.read_as_numbers) - set(candidate.statistics.fields)
    return names
