"""The scans of labelled rows behind the gates: each day's positives, and two bundles' scores of the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.config.loading import Config
from fieldwise.data.columns import to_weights
from fieldwise.data.label import Label
from fieldwise.data.split import TRAIN, VALID, Split
from fieldwise.data.window import EPOCH
from fieldwise.errors import InputError
from fieldwise.gates.unseen_rows import SCORED, refused, score_pair
from fieldwise.serving.bundle import Bundle
from pipelines.days import RowsOfDays
from pipelines.scoring import BundleOnWorkers
from pipelines.spark.scan import Batches, Table

_DAYS = pa.schema([(name, pa.int64()) for name in ("day", "rows", "positives")])


def count_positives(table: RowsOfDays, label: Label) -> dict[date, int]:
    window = table.window

    def count(_: int, blocks: Iterator[pa.Table]) -> Batches:
        for block in blocks:
            days, indices = np.unique(window.days_of(block[window.settings.time]), return_inverse=True)
            counts = [days, np.bincount(indices), np.bincount(indices, label.read(block))]
            yield pa.record_batch(counts, names=_DAYS.names).cast(_DAYS)

    counted = table.scan([label.name, window.settings.time]).map(count, _DAYS).toArrow()
    table.check_count(sum(counted["rows"].to_pylist()))
    totals = counted.group_by("day").aggregate([("positives", "sum")]).to_pylist()
    return {EPOCH + timedelta(total["day"]): total["positives_sum"] for total in totals}


@dataclass(frozen=True)
class HeldOut:
    """The rows that the candidate validates on, and that the current model's split did not train on."""

    candidate: Split | None  # None for all rows
    current: Split | None
    share: float  # of those, to draw at random

    @property
    def columns(self) -> list[str]:
        return [name for split in (self.candidate, self.current) if split for name in split.columns]

    def choose(self, block: pa.Table, generator: np.random.Generator) -> NDArray[np.bool_]:
        chosen = generator.random(len(block)) < self.share
        if self.candidate:
            chosen &= self.candidate.assign(block) == VALID
        if self.current:
            chosen &= self.current.assign(block) != TRAIN
        return chosen


def score_held_out(table: Table, held_out: HeldOut, candidate: Bundle, current: Bundle, config: Config) -> pa.Table:
    """As `SCORED`."""
    label, weight, present = config.target, config.weight, set(table.columns)
    shared = [BundleOnWorkers.of(bundle) for bundle in (candidate, current)]
    fields = [name for bundle in (candidate, current) for name in bundle.statistics.fields if name in present]

    def score(task: int, blocks: Iterator[pa.Table]) -> Batches:
        generator = np.random.default_rng(task)
        scorers = [bundle.load() for bundle in shared]
        for block in blocks:
            try:
                rows = block.filter(held_out.choose(block, generator))
            except InputError as refusal:  # the current model's split column has changed
                yield refused(refusal)
                continue
            if len(rows):
                weights = to_weights(rows[weight], weight) if weight else np.ones(len(rows))
                yield score_pair(rows, label.read(rows).astype(np.float64), weights.astype(np.float64), *scorers)

    # A retired field of a CSV file stays text, since it may hold no numbers any more. A scorer reads all but commas.
    numeric = set(candidate.statistics.numeric)
    if config.source.options.decimal == ",":
        numeric |= set(current.statistics.numeric) - set(candidate.statistics.categorical)
    columns = dict.fromkeys([*fields, *held_out.columns, label.name, *filter(None, [weight])])
    return table.scan(columns, numeric).map(score, SCORED).toArrow()
