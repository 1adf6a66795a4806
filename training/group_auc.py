"""GAUC: the mean of each group's AUC, weighted by the group's weight, over the groups that have both labels."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from training.engines import Engine

# A line holds the weight of the negatives and of the positives that share a group, a cell and a score bin.
_LINE = np.dtype([("group", "i8"), ("cell", "i8"), ("bin", "i8"), ("negative", "f8"), ("positive", "f8")])

Lines = NDArray[np.void]


class GroupAuc:
    """A group's rows arrive together, so only this rank's first and latest groups are ever unfinished."""

    def __init__(self, cells: int) -> None:
        self._sums = np.zeros((2, cells))  # weighted AUC, and weight
        self._unfinished: Lines = np.empty(0, _LINE)
        self._first_group: int | None = None

    def add(
        self,
        groups: NDArray[np.uint64],
        cells: NDArray[Any],
        bins: NDArray[Any],
        labels: NDArray[Any],
        weights: NDArray[Any],
    ) -> None:
        columns = [groups.view(np.int64), cells, bins, weights * (1 - labels), weights * labels]
        arrived = np.rec.fromarrays(columns, dtype=_LINE)[groups != 0]  # 0 is a row without a group
        if not len(arrived):
            return
        self._first_group = self._first_group or int(arrived["group"][0])
        lines = _pooled(np.concatenate([self._unfinished, arrived]))
        is_unfinished = np.isin(lines["group"], [self._first_group, arrived["group"][-1]])
        self._sums += self._sums_of(lines[~is_unfinished])
        self._unfinished = lines[is_unfinished]

    def results(self, engine: Engine) -> list[float | None]:
        own = np.frombuffer(self._unfinished.tobytes(), np.int64).copy()
        shared = np.frombuffer(engine.gather(torch.from_numpy(own)).numpy().tobytes(), _LINE)
        weighted, weights = engine.sum(torch.from_numpy(self._sums)).numpy() + self._sums_of(_pooled(shared))
        return [float(total / weight) if weight else None for total, weight in zip(weighted, weights, strict=True)]

    def _sums_of(self, lines: Lines) -> NDArray[np.float64]:
        starts = _run_starts(lines, ["group", "cell"])
        run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(lines)))
        below = lines["negative"].cumsum() - lines["negative"]
        below = below - below[starts][run] + lines["negative"] / 2
        negative, positive, ordered = (
            np.bincount(run, values) for values in (lines["negative"], lines["positive"], lines["positive"] * below)
        )
        both = (negative > 0) & (positive > 0)
        auc, weight = ordered[both] / (negative * positive)[both], (negative + positive)[both]
        cell = lines["cell"][starts][both]
        return np.array([np.bincount(cell, values, self._sums.shape[1]) for values in (auc * weight, weight)])


def _pooled(lines: Lines) -> Lines:
    """Sorted, with one line for each key, which bounds the memory of even a giant group."""
    lines = lines[np.lexsort((lines["bin"], lines["cell"], lines["group"]))]
    starts = _run_starts(lines, ["group", "cell", "bin"])
    pooled = lines[starts]
    for label in ("negative", "positive"):
        pooled[label] = np.add.reduceat(lines[label], starts)
    return pooled


def _run_starts(lines: Lines, keys: list[str]) -> NDArray[np.intp]:
    is_start = np.ones(len(lines), bool)
    is_start[1:] = np.any([lines[key][1:] != lines[key][:-1] for key in keys], axis=0)
    return np.flatnonzero(is_start)
