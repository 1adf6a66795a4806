"""A comparison's report."""

import bisect
from collections.abc import Sequence

import numpy as np

from jobs.report.charts import (
    BLUE,
    GREY,
    NEAR_BLACK,
    NEAR_WHITE,
    ORANGE,
    Chart,
    Spec,
    axis,
    chart,
    labels,
    named_axis,
    segments,
)
from jobs.report.page import render
from training.comparison.breakdowns import COLLAPSED_BELOW
from training.comparison.options import describe_options
from training.comparison.ranking import SIGNIFICANCE_LEVEL
from training.comparison.summary import ComparisonSummary, RankedEncoder

# The width and the height of a point's label, as shares of the ranges of the two axes.
LABEL_SIZE = (0.09, 0.035)


def render_comparison(summary: ComparisonSummary) -> str:
    return render(
        "comparison.html",
        summary=summary,
        names=_encoder_names(summary),
        describe_options=describe_options,
        level=SIGNIFICANCE_LEVEL,
        significant_tests=sum(test.p_holm < SIGNIFICANCE_LEVEL for test in summary.wilcoxon),
        has_too_few_pairs=_has_too_few_pairs(summary),
        collapsed_below=COLLAPSED_BELOW,
        charts={
            "ranks": [_rank_heat_map(summary), _critical_difference_chart(summary)],
            "costs": [_auc_against_latency(summary)],
        },
    )


def _has_too_few_pairs(summary: ComparisonSummary) -> bool:
    """Tell whether no Wilcoxon test could be significant. With n pairs, p is at least 2 / 2^n before its correction."""
    least_corrected_p = len(summary.wilcoxon) * 2 / 2 ** len(summary.pairs)
    return least_corrected_p >= SIGNIFICANCE_LEVEL


def _encoder_names(summary: ComparisonSummary) -> list[str]:
    return [entry.encoder for entry in summary.ranking]


def _height_for_all_encoders(summary: ComparisonSummary) -> int:
    return 130 + 24 * len(summary.ranking)


def _rank_heat_map(summary: ComparisonSummary) -> Chart:
    pair_names = [f"{pair.dataset}, {pair.backbone}" for pair in summary.pairs]
    heat_map = {
        "type": "heatmap",
        "z": [entry.ranks for entry in summary.ranking],
        "text": [_describe_aucs(entry) for entry in summary.ranking],
        "texttemplate": "%{z}",
        "hoverinfo": "text",
        "colorscale": [[0, BLUE], [0.5, NEAR_WHITE], [1, ORANGE]],
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    without_lines = {"showgrid": False, "zeroline": False, "ticks": ""}
    return chart(
        "Rank by validation AUC",
        [heat_map],
        height=_height_for_all_encoders(summary),
        xaxis=named_axis(pair_names, side="top", **without_lines),
        yaxis=named_axis(_encoder_names(summary), autorange="reversed", **without_lines),
    )


def _describe_aucs(entry: RankedEncoder) -> list[str]:
    return ["failed" if auc is None else f"AUC {auc:.4f}" for auc in entry.aucs]


def _critical_difference_chart(summary: ComparisonSummary) -> Chart:
    """Draw the encoders in rows 0, 1 and so on from the top down, and above them a bar for each group."""
    ranks = [entry.mean_rank for entry in summary.ranking]
    rows = list(range(len(ranks)))
    difference = summary.critical_difference or 0
    bars: list[Spec] = []
    bar_row = -1.0
    for best_rank, worst_rank in _indistinguishable_groups(ranks, difference):
        bars.append(
            {
                "x": [best_rank, worst_rank],
                "y": [bar_row, bar_row],
                "mode": "lines",
                "hoverinfo": "skip",
                "line": {"color": NEAR_BLACK, "width": 4},
            }
        )
        bar_row -= 0.5
    stems = {
        "x": segments(ranks, ranks),
        "y": segments([bar_row] * len(rows), rows),
        "mode": "lines",
        "hoverinfo": "skip",
        "line": {"color": GREY, "width": 1},
    }
    points = {"x": ranks, "y": rows, "mode": "markers", "marker": {"color": BLUE, "size": 9}, "hoverinfo": "x"}
    return chart(
        f"Critical difference {difference:.2f}: a bar joins encoders that it cannot tell apart",
        [stems, *bars, points],
        xaxis=axis("Mean rank", side="top", showgrid=False, range=[0.5, len(ranks) + 0.5]),
        yaxis=named_axis(_encoder_names(summary), autorange="reversed", zeroline=False),
        showlegend=False,
        height=_height_for_all_encoders(summary),
    )


def _indistinguishable_groups(ranks: Sequence[float], difference: float) -> list[tuple[float, float]]:
    """Return the two ends of each run of sorted ranks that lie within `difference` and are part of no longer run."""
    groups = []
    last_covered = 0
    for first, rank in enumerate(ranks):
        last = bisect.bisect_right(ranks, rank + difference) - 1
        if last > first and last > last_covered:
            groups.append((rank, ranks[last]))
            last_covered = last
    return groups


def _auc_against_latency(summary: ComparisonSummary) -> Chart:
    timed = [entry for entry in summary.ranking if entry.inference_ms is not None and entry.mean_auc is not None]
    is_recommended = [entry.encoder == summary.recommendation.encoder for entry in timed]
    points = {
        "x": [entry.inference_ms for entry in timed],
        "y": [entry.mean_auc for entry in timed],
        "text": labels(_names_that_fit(timed)),
        "hovertext": labels(entry.encoder for entry in timed),
        "mode": "markers+text",
        "textposition": "middle right",
        "hoverinfo": "text+x+y",
        "cliponaxis": False,
        "marker": {
            # The recommended point is larger, because the points of near-equal encoders cover each other.
            "size": [18 if recommended else 9 for recommended in is_recommended],
            "color": [ORANGE if recommended else BLUE for recommended in is_recommended],
        },
    }
    return chart(
        "Validation AUC against latency; the recommended encoder is orange",
        [points],
        xaxis=axis(f"Milliseconds to score {summary.latency.rows:,} rows on one thread", type="log", tickformat=".3~g"),
        yaxis=axis("Mean validation AUC"),
        height=480,
    )


def _names_that_fit(timed: Sequence[RankedEncoder]) -> list[str]:
    """Return each name, or no text where it would run into that of a better-ranked encoder. Hovering still shows it."""
    if not timed:
        return []
    log_latencies = np.log(np.array([entry.inference_ms for entry in timed], float))
    aucs = np.array([entry.mean_auc for entry in timed], float)
    points = np.column_stack([log_latencies, aucs])
    label_size = np.ptp(points, axis=0) * LABEL_SIZE
    labelled: list[int] = []
    for index, point in enumerate(points):
        overlaps = (np.abs(points[labelled] - point) < label_size).all(axis=1)
        if not overlaps.any():
            labelled.append(index)
    return [entry.encoder if index in labelled else "" for index, entry in enumerate(timed)]
