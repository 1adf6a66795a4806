"""A binary task's metrics, from histograms of logits that are summed on the device."""

import torch
from torch import Tensor

from fieldwise.data.tasks import Metrics
from fieldwise.gates.histogram import FINE_BINS, histogram_metrics, logit_bins, row_terms
from training.engines import Engine
from training.evaluation.accumulator import Accumulator, ScoredRows, Slices
from training.evaluation.group_auc import GroupAuc, Tallies

BINS_PER_COLUMN = 1 << 23  # shared by the values of one slice column
LABEL_VALUES = 2


class BinaryAccumulator(Accumulator):
    def __init__(
        self, slices: Slices, grouped: bool, typical_logit: float = 0.0, device: torch.device | None = None
    ) -> None:
        """The histograms are finest around `typical_logit`. `grouped` adds GAUC."""
        self._slices = slices
        self._typical_logit = typical_logit
        self._overall = _SumsBySlice(1, grouped, device)
        self._by_column = {column: _SumsBySlice(len(values), grouped, device) for column, values in slices.items()}

    def add(self, rows: ScoredRows) -> None:
        """A logit that is not finite makes the log loss not finite, which is how divergence is noticed."""
        rows = rows._replace(logits=rows.logits.double(), labels=rows.labels.double(), weights=rows.weights.double())
        offsets = rows.logits.nan_to_num() - self._typical_logit
        terms = torch.stack(row_terms(rows.logits, rows.labels, rows.weights, torch))
        self._overall.add(torch.zeros_like(offsets, dtype=torch.int64), rows, offsets, terms)
        for index, sums in enumerate(self._by_column.values()):
            sums.add(rows.slice_ids[:, index].long(), rows, offsets, terms)

    def result(self, engine: Engine) -> Metrics:
        (overall,) = self._overall.results(engine)
        if not self._slices:
            return overall
        slices = {}
        for column, values in self._slices.items():
            by_value = zip(values, self._by_column[column].results(engine), strict=True)
            slices[column] = {value: metrics for value, metrics in by_value if metrics.rows}
        return overall.model_copy(update={"slices": slices})


class _SumsBySlice:
    """The sums behind every metric, for each value of one slice column. The overall metrics are a single slice."""

    def __init__(self, slices: int, grouped: bool, device: torch.device | None) -> None:
        self._bins = min(FINE_BINS, BINS_PER_COLUMN // slices)
        self._histogram = torch.zeros(slices, self._bins, LABEL_VALUES, dtype=torch.float64, device=device)
        self._sums = self._histogram.new_zeros(3, slices)  # rows, loss and predicted positives
        self._group_auc = GroupAuc(slices, self._sums.device) if grouped else None

    def add(self, slice_ids: Tensor, rows: ScoredRows, offsets: Tensor, terms: Tensor) -> None:
        """`offsets` are the logits minus the typical one, and `terms` is what each row adds to the three sums."""
        bins = logit_bins(offsets, self._bins, torch)
        flat_indices = (slice_ids * self._bins + bins) * LABEL_VALUES + rows.labels.long()
        self._histogram.view(-1).index_add_(0, flat_indices, rows.weights)
        self._sums.index_add_(1, slice_ids, terms)
        if self._group_auc is not None and rows.groups is not None:
            positive = rows.weights * rows.labels
            fine_bins = logit_bins(offsets, FINE_BINS, torch)
            self._group_auc.add(Tallies(rows.groups, slice_ids, fine_bins, rows.weights - positive, positive))

    def results(self, engine: Engine) -> list[Metrics]:
        histograms = engine.sum(self._histogram).cpu().numpy()
        sums = engine.sum(self._sums).T.tolist()
        results = []
        for histogram, (rows, loss, predicted) in zip(histograms, sums, strict=True):
            binary_metrics = histogram_metrics(histogram, rows, loss, predicted)
            results.append(Metrics.model_validate(binary_metrics, from_attributes=True))
        if self._group_auc is None:
            return results
        gaucs = self._group_auc.results(engine)
        return [metrics.model_copy(update={"gauc": gauc}) for metrics, gauc in zip(results, gaucs, strict=True)]
