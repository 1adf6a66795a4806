"""Choose each encoder's best candidate from its trials."""

from collections import defaultdict
from collections.abc import Mapping

from training.comparison.outcomes import CellFigures, Outcome, ranked_score
from training.comparison.plan import Cell, Plan, Winners


def choose_winners(plan: Plan, trials: Mapping[Cell, Outcome]) -> Winners:
    """The winner has the best mean over the datasets. Among equals, it is the earliest."""
    # A dataset on which every trial failed says nothing about any candidate.
    usable_datasets = {cell.dataset for cell, outcome in trials.items() if isinstance(outcome, CellFigures)}
    outcomes: dict[tuple[str, int], list[Outcome]] = defaultdict(list)
    for cell, outcome in trials.items():
        if cell.dataset in usable_datasets:
            outcomes[cell.encoder, cell.candidate].append(outcome)

    winners = {}
    for encoder in plan.encoders:
        scores = [ranked_score(outcomes[encoder, candidate]) for candidate in range(plan.settings.trials)]
        winners[encoder] = scores.index(max(scores))
    return winners
