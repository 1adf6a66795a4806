"""The two forms in which a comparison is stored: a summary, and a table of all its runs."""

import json
from typing import Any

import pyarrow as pa

from jobs.comparison.matrix import Matrix
from training.comparison import ranking
from training.comparison.breakdowns import by_scaling, by_slice
from training.comparison.outcomes import CellFailure, CellFigures, Outcome, valid_auc
from training.comparison.plan import Cell
from training.comparison.recommendation import recommend
from training.comparison.summary import (
    ComparisonSummary,
    DatasetSummary,
    FailedRun,
    LatencyBudget,
    RankedPair,
    TrialResult,
)

_RUN_TABLE = pa.schema(
    [
        ("phase", pa.string()),
        ("dataset", pa.string()),
        ("encoder", pa.string()),
        ("backbone", pa.string()),
        ("scaling", pa.string()),
        ("options", pa.string()),
        ("seed", pa.int64()),
        ("status", pa.string()),
        ("error", pa.string()),
        ("epochs", pa.float64()),
        ("valid_auc", pa.float64()),
        ("valid_logloss", pa.float64()),
        ("test_auc", pa.float64()),
        ("test_logloss", pa.float64()),
        ("seconds", pa.float64()),
        ("slices", pa.string()),
        ("stats_id", pa.string()),
    ]
)


def summarise(matrix: Matrix) -> ComparisonSummary:
    results = matrix.results
    plan = results.plan
    scores = results.scores()
    return ComparisonSummary(
        ranking=results.ranking,
        recommendation=recommend(results),
        runs=len(results.outcomes),
        tuning_runs=len(matrix.trials),
        failed=[
            FailedRun(**cell._asdict(), error=outcome.error)
            for cell, outcome in {**matrix.trials, **results.outcomes}.items()
            if isinstance(outcome, CellFailure)
        ],
        untimed=matrix.failed_timings,
        pairs=[RankedPair(dataset=pair.dataset, backbone=pair.backbone) for pair in results.pairs],
        seeds=plan.seeds,
        latency=LatencyBudget(rows=plan.settings.latency_rows, budget_ms=plan.settings.latency_ms),
        datasets={
            name: DatasetSummary(stats_id=shards.stats_id, rows=shards.rows) for name, shards in matrix.shards.items()
        },
        friedman=ranking.friedman(scores),
        wilcoxon=ranking.wilcoxon_holm(scores, list(plan.encoders)),
        critical_difference=ranking.critical_difference(*scores.shape),
        slices=by_slice(results),
        scalings=by_scaling(results),
        tuning=[
            TrialResult(dataset=cell.dataset, encoder=cell.encoder, auc=valid_auc(outcome), options=plan.options(cell))
            for cell, outcome in matrix.trials.items()
        ],
    )


def run_table(matrix: Matrix) -> pa.Table:
    """Return a row for each trial and for each cell."""
    rows = [_row(matrix, "tuning", cell, outcome) for cell, outcome in matrix.trials.items()]
    rows += [_row(matrix, "matrix", cell, outcome) for cell, outcome in matrix.results.outcomes.items()]
    return pa.Table.from_pylist(rows, _RUN_TABLE)


def _row(matrix: Matrix, phase: str, cell: Cell, outcome: Outcome) -> dict[str, Any]:
    """A column that is not set here is null."""
    row: dict[str, Any] = {
        "phase": phase,
        "dataset": cell.dataset,
        "encoder": cell.encoder,
        "backbone": cell.backbone,
        "scaling": cell.scaling,
        "options": json.dumps(matrix.results.plan.options(cell)),
        "seed": cell.seed,
        "stats_id": matrix.shards[cell.dataset].stats_id,
    }
    if isinstance(outcome, CellFailure):
        row.update(status="failed", error=outcome.error)
        return row
    row.update(
        status="done",
        epochs=outcome.epochs,
        valid_auc=outcome.metrics.valid.auc,
        valid_logloss=outcome.metrics.valid.logloss,
        test_auc=outcome.metrics.test.auc,
        test_logloss=outcome.metrics.test.logloss,
        seconds=outcome.seconds,
        slices=_slices_as_json(outcome),
    )
    return row


def _slices_as_json(figures: CellFigures) -> str | None:
    by_split = {}
    for split, metrics in figures.metrics.by_split().items():
        if metrics.slices:
            by_split[split] = metrics.to_document()["slices"]
    return json.dumps(by_split) if by_split else None
