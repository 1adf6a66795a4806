"""Ranking metrics over all ranks' rows, in memory that does not grow with the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fieldwise.histogram import FINE_BINS, Floats, logit_bins, metrics_of, row_terms
from training.engines import Engine
from training.group_auc import GroupAuc

BINS_PER_COLUMN = 1 << 23  # shared by a slice column's values


class _Cells:
    """The sums behind every metric, for each value of one slice column."""

    def __init__(self, cells: int, grouped: bool, typical_logit: float) -> None:
        self.typical_logit = typical_logit
        self.bins = min(FINE_BINS, BINS_PER_COLUMN // cells)
        self.histogram = np.zeros((cells, self.bins, 2))  # the weight of the negatives and of the positives
        self.sums = np.zeros((3, cells))  # rows, loss and predicted positives
        self.groups = GroupAuc(cells) if grouped else None

    def add(
        self, cell: NDArray[Any], logits: Floats, labels: Floats, weights: Floats, groups: NDArray[Any] | None
    ) -> None:
        offsets = logits - self.typical_logit
        places = (cell.astype(np.int64) * self.bins + logit_bins(offsets, self.bins)) * 2 + labels.astype(np.int64)
        np.add.at(self.histogram.reshape(-1), places, weights)
        for total, values in zip(self.sums, row_terms(logits, labels, weights), strict=True):
            total += np.bincount(cell, values, minlength=len(total))
        if self.groups is not None and groups is not None:
            self.groups.add(groups, cell, logit_bins(offsets, FINE_BINS), labels, weights)

    def results(self, engine: Engine) -> list[dict[str, Any]]:
        histogram, sums = (engine.sum(torch.from_numpy(part)).numpy() for part in (self.histogram, self.sums))
        results = [metrics_of(*cell) for cell in zip(histogram, *sums.tolist(), strict=True)]
        if self.groups is not None:
            results = [
                result | {"gauc": gauc} for result, gauc in zip(results, self.groups.results(engine), strict=True)
            ]
        return results


class Metrics:
    def __init__(self, slices: Mapping[str, Sequence[str]], grouped: bool, typical_logit: float = 0.0) -> None:
        """`slices` holds each slice column's values by id. With `grouped`, a group's rows must come together."""
        self.slices = slices
        self._overall = _Cells(1, grouped, typical_logit)
        self._by_column = [_Cells(len(values), grouped, typical_logit) for values in slices.values()]

    def add(
        self,
        logits: NDArray[np.floating],
        labels: NDArray[np.floating],
        weights: NDArray[np.floating],
        slice_ids: NDArray[np.int32],
        groups: NDArray[np.uint64] | None,
    ) -> None:
        rows = (logits.astype(np.float64), labels.astype(np.float64), weights.astype(np.float64), groups)
        self._overall.add(np.zeros(len(logits), np.int64), *rows)
        for column, cells in enumerate(self._by_column):
            cells.add(slice_ids[:, column], *rows)

    def result(self, engine: Engine) -> dict[str, Any]:
        """Every rank must call this, and every rank gets the same."""
        result = self._overall.results(engine)[0]
        if self.slices:
            result["slices"] = {
                column: {
                    value: found for value, found in zip(values, cells.results(engine), strict=True) if found["rows"]
                }
                for (column, values), cells in zip(self.slices.items(), self._by_column, strict=True)
            }
        return result
