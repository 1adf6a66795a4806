"""Ranking metrics over all ranks' rows. They add up on the device, in memory that does not grow with the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fieldwise.gates.histogram import FINE_BINS, logit_bins, metrics_of, row_terms
from training.engines import Engine
from training.evaluation.group_auc import GroupAuc, Tallies

BINS_PER_COLUMN = 1 << 23  # shared by a slice column's values


class ScoredRows(NamedTuple):
    logits: Tensor
    labels: Tensor
    weights: Tensor
    slice_ids: Tensor  # (rows, slice columns)
    groups: Tensor | None  # 64-bit hashes; 0 for a row without a group


class _Cells:
    """The sums behind every metric, for each value of one slice column."""

    def __init__(self, cells: int, grouped: bool, device: torch.device | None) -> None:
        self.bins = min(FINE_BINS, BINS_PER_COLUMN // cells)
        # The weight of the negatives and of the positives.
        self.histogram = torch.zeros(cells, self.bins, 2, dtype=torch.float64, device=device)
        self.sums = self.histogram.new_zeros(3, cells)  # rows, loss and predicted positives
        self.groups = GroupAuc(cells, self.sums.device) if grouped else None

    def add(self, cells: Tensor, rows: ScoredRows, offsets: Tensor, terms: Tensor) -> None:
        """`offsets` are the logits less the typical one, and `terms` what each row adds to `sums`."""
        indices = (cells * self.bins + logit_bins(offsets, self.bins, torch)) * 2 + rows.labels.long()
        self.histogram.view(-1).index_add_(0, indices, rows.weights)
        self.sums.index_add_(1, cells, terms)
        if self.groups is not None and rows.groups is not None:
            positive = rows.weights * rows.labels
            bins = logit_bins(offsets, FINE_BINS, torch)
            self.groups.add(Tallies(rows.groups, cells, bins, rows.weights - positive, positive))

    def results(self, engine: Engine) -> list[dict[str, Any]]:
        histogram, sums = engine.sum(self.histogram).cpu().numpy(), engine.sum(self.sums).tolist()
        results = [metrics_of(*cell) for cell in zip(histogram, *sums, strict=True)]
        if self.groups is not None:
            results = [
                result | {"gauc": gauc} for result, gauc in zip(results, self.groups.results(engine), strict=True)
            ]
        return results


class Metrics:
    def __init__(
        self,
        slices: Mapping[str, Sequence[str]],
        grouped: bool,
        typical_logit: float = 0.0,
        device: torch.device | None = None,
    ) -> None:
        """`slices` holds each slice column's values by id. With `grouped`, a group's rows must come together."""
        self.slices, self._typical_logit = slices, typical_logit
        self._overall = _Cells(1, grouped, device)
        self._by_column = [_Cells(len(values), grouped, device) for values in slices.values()]

    def add(self, rows: ScoredRows) -> None:
        """A logit that is not finite makes the log loss so too."""
        rows = rows._replace(logits=rows.logits.double(), labels=rows.labels.double(), weights=rows.weights.double())
        offsets = rows.logits.nan_to_num() - self._typical_logit
        terms = torch.stack(row_terms(rows.logits, rows.labels, rows.weights, torch))
        self._overall.add(torch.zeros_like(offsets, dtype=torch.int64), rows, offsets, terms)
        for column, cells in enumerate(self._by_column):
            cells.add(rows.slice_ids[:, column].long(), rows, offsets, terms)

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
