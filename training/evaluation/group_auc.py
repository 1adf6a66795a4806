"""GAUC: the mean of each group's AUC, weighted by the group's weight, over the groups that have both labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from fieldwise.gates.histogram import FINE_BINS
from training.engines import Engine

NO_GROUP = 0


class Tallies(NamedTuple):
    """Columns of tallies. A tally is the weight of the negatives and positives in one group, slice and score bin."""

    group: Tensor
    slice_id: Tensor
    bin: Tensor
    negative: Tensor
    positive: Tensor

    def select(self, indices: Tensor) -> "Tallies":
        return Tallies(*(column[indices] for column in self))

    def where(self, is_kept: Tensor) -> "Tallies":
        return self.select(is_kept.nonzero()[:, 0])

    def followed_by(self, other: "Tallies") -> "Tallies":
        return Tallies(*(torch.cat(columns) for columns in zip(self, other, strict=True)))


class GroupAuc:
    """Sums up the AUC of each group as soon as all its rows have arrived.

    A group's rows are consecutive, so only two groups can be unfinished: the latest, and this rank's first, which may
    have begun on another rank. Only their tallies are kept.
    """

    def __init__(self, slices: int, device: torch.device) -> None:
        self._slices = slices
        self._sums = torch.zeros(2, slices, dtype=torch.float64, device=device)  # weighted AUC, and weight
        no_weights = self._sums.new_empty(0)
        no_keys = no_weights.long()
        self._unfinished = Tallies(no_keys, no_keys, no_keys, no_weights, no_weights)
        self._first_group: Tensor | None = None

    def add(self, rows: Tallies) -> None:
        """Add rows, each as a tally of its own."""
        rows = rows.where(rows.group != NO_GROUP)
        if not len(rows.group):
            return
        if self._first_group is None:
            self._first_group = rows.group[0].clone()
        tallies = _merged(self._unfinished.followed_by(rows))
        is_unfinished = (tallies.group == self._first_group) | (tallies.group == rows.group[-1])
        self._sums += self._sums_of(tallies.where(~is_unfinished))
        self._unfinished = tallies.where(is_unfinished)

    def results(self, engine: Engine) -> list[float | None]:
        """Return each slice's GAUC over all ranks, or None where no group has both labels."""
        unfinished = Tallies(*(engine.gather(column) for column in self._unfinished))
        sums = engine.sum(self._sums) + self._sums_of(_merged(unfinished))
        return [weighted_auc / weight if weight else None for weighted_auc, weight in sums.T.tolist()]

    def _sums_of(self, tallies: Tallies) -> Tensor:
        """Compute what finished groups add to the sums. `tallies` must be merged."""
        # A run is the tallies of one group within one slice, by rising score.
        starts, run = _runs(tallies.group, tallies.slice_id)
        negatives_before = tallies.negative.cumsum(0) - tallies.negative
        negatives_below = negatives_before - negatives_before[starts][run] + tallies.negative / 2  # a tie counts half

        negative = _sum_by(run, tallies.negative, len(starts))
        positive = _sum_by(run, tallies.positive, len(starts))
        ordered_pairs = _sum_by(run, tallies.positive * negatives_below, len(starts))
        has_both_labels = (negative > 0) & (positive > 0)
        auc = torch.where(has_both_labels, ordered_pairs / (negative * positive), 0)
        weight = (negative + positive) * has_both_labels

        slice_ids = tallies.slice_id[starts]
        return torch.stack([_sum_by(slice_ids, auc * weight, self._slices), _sum_by(slice_ids, weight, self._slices)])


def _merged(tallies: Tallies) -> Tallies:
    """Sort by group, slice and bin, and add up equal ones. That bounds the memory of even a giant group."""
    by_slice_and_bin = (tallies.slice_id * FINE_BINS + tallies.bin).argsort()
    by_group = tallies.group[by_slice_and_bin].argsort(stable=True)
    tallies = tallies.select(by_slice_and_bin[by_group])
    starts, run = _runs(tallies.group, tallies.slice_id, tallies.bin)
    negative = _sum_by(run, tallies.negative, len(starts))
    positive = _sum_by(run, tallies.positive, len(starts))
    return tallies.select(starts)._replace(negative=negative, positive=positive)


def _runs(*keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return where each run of equal keys starts, and the number of each item's run."""
    is_start = torch.ones_like(keys[0], dtype=torch.bool)
    is_start[1:] = torch.stack([key[1:] != key[:-1] for key in keys]).any(dim=0)
    return is_start.nonzero()[:, 0], is_start.cumsum(0) - 1


def _sum_by(indices: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, indices, values)
