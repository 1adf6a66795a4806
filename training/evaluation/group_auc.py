"""GAUC: the mean of each group's AUC, weighted by the group's weight, over the groups that have both labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from fieldwise.gates.histogram import FINE_BINS
from training.engines import Engine


class Tallies(NamedTuple):
    """Each is the weight of the negatives and of the positives that share a group, a slice's cell and a score bin."""

    group: Tensor
    cell: Tensor
    bin: Tensor
    negative: Tensor
    positive: Tensor

    def select(self, indices: Tensor) -> "Tallies":
        return Tallies(*(column[indices] for column in self))

    def where(self, is_kept: Tensor) -> "Tallies":
        return self.select(is_kept.nonzero()[:, 0])


class GroupAuc:
    """A group's rows arrive together, so only this rank's first and latest groups are ever unfinished."""

    def __init__(self, cells: int, device: torch.device) -> None:
        self._sums = torch.zeros(2, cells, dtype=torch.float64, device=device)  # weighted AUC, and weight
        no_weights = self._sums.new_empty(0)
        self._unfinished = Tallies(no_weights.long(), no_weights.long(), no_weights.long(), no_weights, no_weights)
        self._first_group: Tensor | None = None

    def add(self, rows: Tallies) -> None:
        rows = rows.where(rows.group != 0)  # 0 is a row without a group
        if not len(rows.group):
            return
        if self._first_group is None:
            self._first_group = rows.group[0].clone()
        tallies = _pooled(Tallies(*map(torch.cat, zip(self._unfinished, rows, strict=True))))
        is_unfinished = (tallies.group == self._first_group) | (tallies.group == rows.group[-1])
        self._sums += self._sums_of(tallies.where(~is_unfinished))
        self._unfinished = tallies.where(is_unfinished)

    def results(self, engine: Engine) -> list[float | None]:
        shared = Tallies(*map(engine.gather, self._unfinished))
        weighted, weights = (engine.sum(self._sums) + self._sums_of(_pooled(shared))).tolist()
        return [total / weight if weight else None for total, weight in zip(weighted, weights, strict=True)]

    def _sums_of(self, tallies: Tallies) -> Tensor:
        """`tallies` are pooled. A run is those of one group and cell."""
        starts, run = _runs(tallies.group, tallies.cell)
        below = tallies.negative.cumsum(0) - tallies.negative
        below = below - below[starts][run] + tallies.negative / 2
        negative, positive, ordered = (
            _sum_by(run, values, len(starts))
            for values in (tallies.negative, tallies.positive, tallies.positive * below)
        )
        has_both = (negative > 0) & (positive > 0)
        weight = (negative + positive) * has_both
        weighted_auc = torch.where(has_both, ordered / (negative * positive), 0) * weight
        cell, cells = tallies.cell[starts], self._sums.shape[1]
        return torch.stack([_sum_by(cell, weighted_auc, cells), _sum_by(cell, weight, cells)])


def _pooled(tallies: Tallies) -> Tallies:
    """Sorted, with one tally for each key, which bounds the memory of even a giant group."""
    order = (tallies.cell * FINE_BINS + tallies.bin).argsort()
    tallies = tallies.select(order[tallies.group[order].argsort(stable=True)])
    starts, run = _runs(tallies.group, tallies.cell, tallies.bin)
    return tallies.select(starts)._replace(
        negative=_sum_by(run, tallies.negative, len(starts)), positive=_sum_by(run, tallies.positive, len(starts))
    )


def _runs(*keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each run of equal keys starts, and each item's run."""
    is_start = torch.ones_like(keys[0], dtype=torch.bool)
    is_start[1:] = torch.stack([key[1:] != key[:-1] for key in keys]).any(dim=0)
    return is_start.nonzero()[:, 0], is_start.cumsum(0) - 1


def _sum_by(indices: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, indices, values)
