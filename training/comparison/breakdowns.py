"""A comparison's results by slice of the data, and by scaling of the input."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from fieldwise.data.tasks import Metrics
from training.comparison.outcomes import CellFigures, Outcome, complete_mean, finished, valid_auc
from training.comparison.ranking import rank_correlation
from training.comparison.results import Results
from training.comparison.summary import ScalingResult, SliceResult

COLLAPSED_BELOW = 0.55  # a run with a lower AUC has learnt next to nothing


class _Slice(NamedTuple):
    dataset: str
    column: str
    value: str


def by_slice(results: Results) -> list[SliceResult]:
    """Return each encoder's mean validation AUC in each slice, over the backbones and the seeds."""
    aucs: dict[_Slice, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    rows: dict[_Slice, int] = {}
    for pair, encoder in product(results.pairs, results.plan.encoders):
        for run in finished(results.runs(pair, encoder)):
            for data_slice, metrics in _slices_of(pair.dataset, run):
                aucs[data_slice][encoder].append(metrics.auc)
                rows[data_slice] = metrics.rows
    return [
        SliceResult(
            **data_slice._asdict(),
            rows=rows[data_slice],
            auc={encoder: complete_mean(values) for encoder, values in by_encoder.items()},
        )
        for data_slice, by_encoder in aucs.items()
    ]


def _slices_of(dataset: str, run: CellFigures) -> Iterator[tuple[_Slice, Metrics]]:
    for column, by_value in run.metrics.valid.slices.items():
        for value, metrics in by_value.items():
            yield _Slice(dataset, column, value), metrics


def by_scaling(results: Results) -> list[ScalingResult]:
    """Compare each scaling with the first. The encoders keep the options that they were tuned to under the first."""
    return [_scaling_result(results, scaling) for scaling in results.plan.scalings]


def _scaling_result(results: Results, scaling: str) -> ScalingResult:
    encoders = list(results.plan.encoders)
    first_scores = results.scores()
    scores = results.scores(scaling)
    scores_of_first_winners = scores[range(len(scores)), first_scores.argmax(axis=1)]
    winner_changed = scores_of_first_winners != scores.max(axis=1)
    correlations = [value for value in map(rank_correlation, first_scores, scores) if value is not None]

    collapsed = {}
    mean_auc = {}
    for encoder in encoders:
        runs = [run for pair in results.pairs for run in results.runs(pair, encoder, scaling)]
        mean_auc[encoder] = complete_mean(map(valid_auc, runs))
        if count := sum(map(_has_collapsed, runs)):
            collapsed[encoder] = count
    return ScalingResult(
        scaling=scaling,
        winners=[encoders[index] for index in scores.argmax(axis=1)],
        winners_changed=int(winner_changed.sum()),
        rank_correlation=complete_mean(correlations),
        collapsed_runs=sum(collapsed.values()),
        collapsed=collapsed,
        mean_auc=mean_auc,
    )


def _has_collapsed(run: Outcome) -> bool:
    auc = valid_auc(run)
    return auc is None or auc < COLLAPSED_BELOW
