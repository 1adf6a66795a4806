"""A comparison as the command line prints it."""

from collections.abc import Sequence

from training.comparison.options import describe_options
from training.comparison.summary import ComparisonResult, RankedEncoder, RunListing

PRINTED_FAILURES = 10
COLUMN_WIDTH = 13
_HEADINGS = ("Rank", "Valid AUC", "Seed spread", "Test AUC", "Train time", "Score time")


def describe_listing(listing: RunListing) -> str:
    lines = [f"Trial: {trial}: {describe_options(trial.candidate or {}) or 'as given'}" for trial in listing.trials]
    lines += [f"Cell:  {cell}" for cell in listing.cells]
    lines.append(f"{listing.tuning_runs:,} trials, then {listing.runs:,} cells")
    return "\n".join(lines)


def describe_comparison(result: ComparisonResult) -> str:
    counts = f"{result.runs:,} cells ({result.runs_reused:,} reused) after {result.tuning_runs:,} trials"
    lines = [
        *_ranking_table(result.ranking),
        *_failures(result),
        "",
        result.recommendation.summary,
        "",
        result.recommendation.config or "",
        f"Runs:   {counts}; {len(result.failed):,} failed",
        f"Table:  {result.table}",
        f"Report: {result.report}",
    ]
    return "\n".join(lines)


def last_line(error: str) -> str:
    """An error may hold a traceback, whose last line says what happened."""
    return error.splitlines()[-1]


def _ranking_table(ranking: Sequence[RankedEncoder]) -> list[str]:
    name_width = max(len("Encoder"), *(len(entry.encoder) for entry in ranking))

    def row(name: str, figures: Sequence[str], tuned: str) -> str:
        columns = "".join(figure.rjust(COLUMN_WIDTH) for figure in figures)
        return f"{name.ljust(name_width)}{columns}  {tuned}".rstrip()

    lines = [row("Encoder", _HEADINGS, "Tuned")]
    for entry in ranking:
        figures = [
            _figure(entry.mean_rank, decimals=2),
            _figure(entry.mean_auc, decimals=4),
            _figure(entry.std_auc, decimals=4),
            _figure(entry.mean_test_auc, decimals=4),
            _figure(entry.train_time, decimals=2),
            _figure(entry.inference_time, decimals=2),
        ]
        lines.append(row(entry.encoder, figures, describe_options(entry.tuned)))
    return lines


def _figure(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _failures(result: ComparisonResult) -> list[str]:
    lines = [f"FAILED: {run}: {last_line(run.error)}" for run in result.failed[:PRINTED_FAILURES]]
    for timing in result.untimed[:PRINTED_FAILURES]:
        lines.append(f"NOT TIMED: {timing.dataset}, {timing.encoder}, {timing.backbone}: {last_line(timing.error)}")
    return lines
