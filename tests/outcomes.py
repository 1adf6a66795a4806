"""The results of a comparison from given figures, without any training."""

from fieldwise.data.tasks import Metrics, SplitMetrics
from training.comparison.costs import Cost
from training.comparison.outcomes import CellFailure, CellFigures
from training.comparison.plan import Pair
from training.comparison.results import Results

WOBBLE = [0.001, -0.001] * 5


def outcome(auc, wobbles=False):
    """A failure if `auc` is None. With `wobbles`, the parts of the validation rows differ a little from the whole."""
    if auc is None:
        return CellFailure("It broke.")
    return CellFigures(
        metrics=SplitMetrics(valid=Metrics(rows=100, auc=auc), test=Metrics(rows=100, auc=1 - auc)),
        valid_auc_by_part=[auc + offset if wobbles else auc for offset in WOBBLE],
        epochs=2,
        history=[],
        seconds=1,
    )


def results_of(plan, auc_of, latencies=()):
    """`auc_of` gives each cell's AUC, and `latencies` the milliseconds of the encoders that were timed."""
    winners = dict.fromkeys(plan.encoders, 0)
    outcomes = {cell: outcome(auc_of(cell), wobbles=cell.encoder == "deer") for cell in plan.matrix(winners)}
    costs = {name: Cost(parameters=1, train_ms=2 * ms, inference_ms=ms) for name, ms in dict(latencies).items()}
    pairs = [Pair(dataset, backbone) for dataset in plan.datasets for backbone in plan.backbones]
    return Results(plan, winners, outcomes, dict.fromkeys(pairs, costs))
