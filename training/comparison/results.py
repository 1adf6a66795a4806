"""From the cells' figures to a ranking. Only validation AUC decides anything; test AUC is shown beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from training.comparison.costs import Cost
from training.comparison.outcomes import Outcome, complete_mean, finished, held_out_auc, ranked_score, valid_auc
from training.comparison.plan import Cell, Pair, Plan, Winners
from training.comparison.ranking import Scores, noise_margin, ranks, wins
from training.comparison.summary import RankedEncoder

REFERENCE_ENCODER = "field"  # times are given as multiples of this one's


class Lead(NamedTuple):
    """By how much one encoder's mean validation AUC exceeds another's."""

    value: float
    margin: float  # half of its 95% interval

    @property
    def is_noise(self) -> bool:
        return abs(self.value) <= self.margin


class _MeanCost(NamedTuple):
    parameters: float | None
    inference_ms: float | None
    train_time: float | None
    inference_time: float | None


@dataclass(frozen=True)
class Results:
    """The outcome of every cell of the matrix, and the encoders' costs."""

    plan: Plan
    winners: Winners
    outcomes: Mapping[Cell, Outcome]
    costs: Mapping[Pair, Mapping[str, Cost]]  # by encoder, including the reference; without those that failed

    @cached_property
    def pairs(self) -> list[Pair]:
        """The pairs that are ranked. One in which every encoder has a failed run says nothing about any of them."""
        pairs = [Pair(dataset, backbone) for dataset, backbone in product(self.plan.datasets, self.plan.backbones)]
        usable = [pair for pair in pairs if any(self._scores_in(pair))]
        return usable or pairs

    def runs(self, pair: Pair, encoder: str, scaling: str | None = None) -> list[Outcome]:
        """Return the outcome of each seed, by default under the first scaling, which is the one that is ranked."""
        cell = self.plan.first_cell(pair, encoder, self.winners)
        return [self.outcomes[cell._replace(scaling=scaling or cell.scaling, seed=seed)] for seed in self.plan.seeds]

    def scores(self, scaling: str | None = None) -> Scores:
        """Return the table that is ranked, in the shape (pairs, encoders)."""
        return np.array([self._scores_in(pair, scaling) for pair in self.pairs])

    @cached_property
    def ranking(self) -> list[RankedEncoder]:
        """The encoders by their mean rank, and among equals by their mean AUC."""
        scores = self.scores()
        ranked = [
            self._ranked_encoder(encoder, encoder_ranks, float(encoder_wins))
            for encoder, encoder_ranks, encoder_wins in zip(
                self.plan.encoders, ranks(scores).T, wins(scores), strict=True
            )
        ]
        return sorted(ranked, key=lambda entry: (entry.mean_rank, -(entry.mean_auc or 0)))

    def lead(self, encoder: str, pairs: Sequence[Pair], rival: str, rival_pairs: Sequence[Pair]) -> Lead:
        """Compare two encoders that have no failed run. Their pairs have the same datasets, in the same order."""
        leads = self._whole_and_parts(encoder, pairs) - self._whole_and_parts(rival, rival_pairs)
        by_seed = leads[:, :, 0]
        datasets = np.array([pair.dataset for pair in pairs])
        by_part = np.array([leads[datasets == name, :, 1:].mean(axis=(0, 1)) for name in np.unique(datasets)])
        return Lead(float(by_seed.mean()), noise_margin(by_seed, by_part))

    def _whole_and_parts(self, encoder: str, pairs: Sequence[Pair]) -> Scores:
        """Return AUCs in the shape (pairs, seeds, 1 + parts): that of all validation rows, and then each part's."""
        by_pair = []
        for pair in pairs:
            by_pair.append([[valid_auc(run), *run.valid_auc_by_part] for run in finished(self.runs(pair, encoder))])
        return np.array(by_pair, float)

    def _scores_in(self, pair: Pair, scaling: str | None = None) -> list[float]:
        return [ranked_score(self.runs(pair, encoder, scaling)) for encoder in self.plan.encoders]

    def _ranked_encoder(self, encoder: str, encoder_ranks: Scores, encoder_wins: float) -> RankedEncoder:
        runs_by_pair = [self.runs(pair, encoder) for pair in self.pairs]
        all_runs = list(chain.from_iterable(runs_by_pair))
        finished_runs = finished(all_runs)
        valid_aucs = [complete_mean(map(valid_auc, runs)) for runs in runs_by_pair]
        test_aucs = [complete_mean(map(held_out_auc, runs)) for runs in runs_by_pair]
        cost = self._mean_cost(encoder)
        return RankedEncoder(
            encoder=encoder,
            mean_rank=float(encoder_ranks.mean()),
            wins=encoder_wins,
            mean_auc=complete_mean(valid_aucs),
            mean_test_auc=complete_mean(test_aucs),
            std_auc=_deviation_between_seeds(runs_by_pair),
            epochs=complete_mean(run.epochs for run in finished_runs),
            failed=len(all_runs) - len(finished_runs),
            aucs=valid_aucs,
            test_aucs=test_aucs,
            ranks=encoder_ranks.tolist(),
            tuned=self.plan.candidates[encoder][self.winners[encoder]],
            parameters=cost.parameters,
            train_time=cost.train_time,
            inference_time=cost.inference_time,
            inference_ms=cost.inference_ms,
        )

    def _mean_cost(self, encoder: str) -> _MeanCost:
        """Average over the pairs. If a model was not timed in all of them, what depends on it is None."""
        costs = self._costs_in_every_pair(encoder)
        references = self._costs_in_every_pair(REFERENCE_ENCODER)
        against_reference = list(zip(costs, references, strict=True)) if costs and references else []
        return _MeanCost(
            parameters=complete_mean(cost.parameters for cost in costs),
            inference_ms=complete_mean(cost.inference_ms for cost in costs),
            train_time=complete_mean(cost.train_ms / reference.train_ms for cost, reference in against_reference),
            inference_time=complete_mean(
                cost.inference_ms / reference.inference_ms for cost, reference in against_reference
            ),
        )

    def _costs_in_every_pair(self, encoder: str) -> list[Cost]:
        if any(encoder not in by_encoder for by_encoder in self.costs.values()):
            return []
        return [by_encoder[encoder] for by_encoder in self.costs.values()]


def _deviation_between_seeds(runs_by_pair: Sequence[Sequence[Outcome]]) -> float | None:
    """Pool the variances of the pairs that have at least two finished runs."""
    variances = []
    for runs in runs_by_pair:
        aucs = [valid_auc(run) or 0.0 for run in finished(runs)]
        if len(aucs) > 1:
            variances.append(variance(aucs))
    return fmean(variances) ** 0.5 if variances else None
