"""From the cells' figures to a ranking. Only validation AUC decides anything; test AUC is carried beside it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean, variance
from typing import Any

import numpy as np

from training.comparison import ranking
from training.comparison.plan import Cell, Plan
from training.comparison.ranking import Scores

COLLAPSED_BELOW = 0.55
REFERENCE = "field"

Outcome = Mapping[str, Any]  # a cell's stored figures, or its `error`
Pair = tuple[str, str]  # a dataset and a backbone


def auc(outcome: Outcome, split: str = "valid") -> float | None:
    return None if "error" in outcome else outcome["metrics"][split]["auc"]


def _score(outcomes: Iterable[Outcome]) -> float:
    """What is ranked: the mean validation AUC, or 0, which comes last, if any of the runs failed."""
    aucs = [auc(outcome) for outcome in outcomes]
    return 0.0 if None in aucs else fmean(own or 0.0 for own in aucs)


def _mean(values: Iterable[float | None]) -> float | None:
    """None unless all are there: a mean over fewer datasets would not be comparable."""
    given = list(values)
    return None if None in given or not given else fmean(value or 0.0 for value in given)


def choose_winners(plan: Plan, trials: Mapping[Cell, Outcome]) -> dict[str, int]:
    """Each encoder's best candidate over all datasets; the earliest among equals."""
    tried, usable = defaultdict(list), {cell.dataset for cell, outcome in trials.items() if "error" not in outcome}
    for cell, outcome in trials.items():
        if cell.dataset in (usable or plan.datasets):
            tried[cell.encoder, cell.candidate].append(outcome)
    return {
        encoder: int(np.argmax([_score(tried[encoder, candidate]) for candidate in range(plan.settings.trials)]))
        for encoder in plan.encoders
    }


@dataclass(frozen=True)
class Results:
    plan: Plan
    winners: Mapping[str, int]
    outcomes: Mapping[Cell, Outcome]
    costs: Mapping[Pair, Mapping[str, Mapping[str, float]]]  # by encoder, `REFERENCE` included

    @cached_property
    def pairs(self) -> list[Pair]:
        """Those that are ranked. One in which every encoder has a failed run says nothing about any of them."""
        pairs = list(product(self.plan.datasets, self.plan.backbones))
        return [pair for pair in pairs if any(_score(self.runs(pair, own)) for own in self.plan.encoders)] or pairs

    def runs(self, pair: Pair, encoder: str, scaling: str | None = None) -> list[Outcome]:
        """One for each seed. The first scaling is the one that is ranked."""
        place = (pair[0], encoder, pair[1], scaling or self.plan.scalings[0])
        return [self.outcomes[Cell(*place, seed, self.winners[encoder])] for seed in self.plan.seeds]

    def scores(self, scaling: str | None = None) -> Scores:
        return np.array([[_score(self.runs(pair, own, scaling)) for own in self.plan.encoders] for pair in self.pairs])

    @cached_property
    def ranking(self) -> list[dict[str, Any]]:
        scores = self.scores()
        ranks, wins = ranking.ranks(scores), ranking.wins(scores)
        lines = [
            {"encoder": encoder, "mean_rank": float(ranks[:, place].mean()), "wins": float(wins[place])}
            | self._figures(encoder)
            | {"ranks": ranks[:, place].tolist(), "tuned": self.plan.candidates[encoder][self.winners[encoder]]}
            | self._costs(encoder)
            for place, encoder in enumerate(self.plan.encoders)
        ]
        return sorted(lines, key=lambda line: (line["mean_rank"], -(line["mean_auc"] or 0)))

    def _figures(self, encoder: str) -> dict[str, Any]:
        by_pair = [self.runs(pair, encoder) for pair in self.pairs]
        done = [[run for run in runs if "error" not in run] for runs in by_pair]
        valid, test = ([_mean(auc(run, split) for run in runs) for runs in by_pair] for split in ("valid", "test"))
        variances = [variance(auc(run) or 0.0 for run in runs) for runs in done if len(runs) > 1]
        return {
            "mean_auc": _mean(valid),
            "mean_test_auc": _mean(test),
            "std_auc": fmean(variances) ** 0.5 if variances else None,
            "epochs": _mean(run["epochs"] for runs in done for run in runs),
            "failed": sum(map(len, by_pair)) - sum(map(len, done)),
            "aucs": valid,
            "test_aucs": test,
        }

    def _costs(self, encoder: str) -> dict[str, Any]:
        timed = [(costs.get(encoder), costs.get(REFERENCE)) for costs in self.costs.values()]

        def multiple(key: str) -> float | None:
            return _mean(own[key] / reference[key] if own and reference else None for own, reference in timed)

        return {
            "parameters": _mean(own["parameters"] if own else None for own, _ in timed),
            "train_time": multiple("train_ms"),
            "inference_time": multiple("inference_ms"),
            "inference_ms": _mean(own["inference_ms"] if own else None for own, _ in timed),
        }

    def tests(self) -> dict[str, Any]:
        scores, names = self.scores(), list(self.plan.encoders)
        pairwise = ranking.wilcoxon_holm(scores)
        return {
            "friedman": ranking.friedman(scores),
            "wilcoxon": [line | {key: names[line[key]] for key in ("first", "second")} for line in pairwise],
            "critical_difference": ranking.critical_difference(*scores.shape),
        }

    def slices(self) -> list[dict[str, Any]]:
        """Each encoder's mean validation AUC in each slice, over the backbones and seeds."""
        found: dict[tuple[str, str, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        rows = {}
        for pair, encoder in product(self.pairs, self.plan.encoders):
            for run in self.runs(pair, encoder):
                for column, values in run.get("metrics", {}).get("valid", {}).get("slices", {}).items():
                    for value, metrics in values.items():
                        found[pair[0], column, value][encoder].append(metrics["auc"])
                        rows[pair[0], column, value] = metrics["rows"]
        return [
            dict(zip(("dataset", "column", "value"), place, strict=True))
            | {"rows": rows[place], "auc": {encoder: _mean(aucs) for encoder, aucs in by_encoder.items()}}
            for place, by_encoder in found.items()
        ]

    def scalings(self) -> list[dict[str, Any]]:
        """Each scaling against the first, without retuning."""
        first, names, lines = self.scores(), list(self.plan.encoders), []
        for scaling in self.plan.scalings:
            scores = self.scores(scaling)
            runs = {own: [run for pair in self.pairs for run in self.runs(pair, own, scaling)] for own in names}
            collapsed = {own: sum((auc(run) or 0) < COLLAPSED_BELOW for run in runs[own]) for own in names}
            correlations = [own for own in map(ranking.rank_correlation, first, scores) if own is not None]
            kept = scores[range(len(scores)), first.argmax(axis=1)] == scores.max(axis=1)
            lines.append(
                {
                    "scaling": scaling,
                    "winners": [names[place] for place in scores.argmax(axis=1)],
                    "winners_changed": int((~kept).sum()),
                    "rank_correlation": _mean(correlations),
                    "collapsed_runs": sum(collapsed.values()),
                    "collapsed": {own: count for own, count in collapsed.items() if count},
                    "mean_auc": {own: _mean(map(auc, runs[own])) for own in names},
                }
            )
        return lines

    def lead(self, encoder: str, rival: str, pairs: Sequence[Pair], rival_pairs: Sequence[Pair]) -> tuple[float, float]:
        """The mean lead in validation AUC, and the margin within which it is noise. No run may have failed.

        The two lists of pairs have the same datasets, in the same order.
        """

        def figures(own: str, under: Sequence[Pair]) -> Scores:
            return np.array([[[auc(r), *r["valid_auc_by_part"]] for r in self.runs(p, own)] for p in under], float)

        leads = figures(encoder, pairs) - figures(rival, rival_pairs)  # (pairs, seeds, the whole and then its parts)
        datasets = np.array([dataset for dataset, _ in pairs])
        by_part = np.array([leads[datasets == name, :, 1:].mean(axis=(0, 1)) for name in np.unique(datasets)])
        return float(leads[..., 0].mean()), ranking.noise_margin(leads[..., 0], by_part)
