"""A comparison's report."""

import bisect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jobs.report.page import BLUE, GREY, ORANGE, Chart, axis, chart, labels, named_axis, render
from training.comparison.plan import describe_options
from training.comparison.ranking import LEVEL
from training.comparison.results import COLLAPSED_BELOW

Summary = Mapping[str, Any]


def render_comparison(summary: Summary) -> str:
    names = [line["encoder"] for line in summary["ranking"]]
    height = 130 + 24 * len(names)
    return render(
        "comparison.html",
        result=summary,
        names=names,
        options=describe_options,
        level=LEVEL,
        collapsed_below=COLLAPSED_BELOW,
        charts={
            "ranks": [_heat_map(summary, names, height), _critical_difference(summary, names, height)],
            "costs": [_auc_against_latency(summary)],
        },
    )


def _heat_map(summary: Summary, names: list[str], height: int) -> Chart:
    pairs, lines = ["{dataset}, {backbone}".format(**pair) for pair in summary["pairs"]], summary["ranking"]
    cells = {
        "type": "heatmap",
        "z": [line["ranks"] for line in lines],
        "text": [["failed" if auc is None else f"AUC {auc:.4f}" for auc in line["aucs"]] for line in lines],
        "texttemplate": "%{z}",
        "hoverinfo": "text",
        "colorscale": [[0, BLUE], [0.5, "#f3f5f8"], [1, ORANGE]],
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    plain = {"showgrid": False, "zeroline": False, "ticks": ""}
    axes = {"xaxis": named_axis(pairs, side="top", **plain), "yaxis": named_axis(names, autorange="reversed", **plain)}
    return chart("Rank by validation AUC", [cells], height=height, **axes)


def _critical_difference(summary: Summary, names: list[str], height: int) -> Chart:
    ranks, difference = [line["mean_rank"] for line in summary["ranking"]], summary["critical_difference"] or 0
    # For each encoder, the last within the critical difference of it. A group inside another adds nothing.
    lasts = [bisect.bisect_right(ranks, rank + difference) - 1 for rank in ranks]
    groups = [(first, lasts[first]) for first in range(len(ranks)) if lasts[first] > max([first, *lasts[:first]])]
    bars = [
        {"x": [ranks[first], ranks[last]], "y": [-1 - place / 2] * 2, "mode": "lines", "hoverinfo": "skip"}
        | {"line": {"color": "#1c2430", "width": 4}}
        for place, (first, last) in enumerate(groups)
    ]
    top = -1 - len(groups) / 2
    stems: Chart = {"x": [x for rank in ranks for x in (rank, rank, None)], "mode": "lines", "hoverinfo": "skip"}
    stems |= {"y": [y for place in range(len(ranks)) for y in (top, place, None)], "line": {"color": GREY, "width": 1}}
    points = {"x": ranks, "y": list(range(len(ranks))), "mode": "markers", "marker": {"color": BLUE, "size": 9}}
    return chart(
        f"Critical difference {difference:.2f}: a bar joins encoders that it cannot tell apart",
        [stems, *bars, points | {"hoverinfo": "x"}],
        xaxis=axis("Mean rank", side="top", showgrid=False, range=[0.5, len(names) + 0.5]),
        yaxis=named_axis(names, autorange="reversed", zeroline=False),
        showlegend=False,
        height=height,
    )


def _auc_against_latency(summary: Summary) -> Chart:
    timed = [line for line in summary["ranking"] if None not in (line["inference_ms"], line["mean_auc"])]
    chosen, latency = summary["recommendation"]["encoder"], summary["latency"]
    is_chosen = np.array([line["encoder"] == chosen for line in timed])
    points = {
        "x": [line["inference_ms"] for line in timed],
        "y": [line["mean_auc"] for line in timed],
        "text": labels(_uncrowded(timed)),
        "hovertext": labels(line["encoder"] for line in timed),
        "mode": "markers+text",
        "textposition": "middle right",
        "hoverinfo": "text+x+y",
        "cliponaxis": False,
        # Larger, since near-equal encoders cover each other.
        "marker": {"size": np.where(is_chosen, 18, 9).tolist(), "color": np.where(is_chosen, ORANGE, BLUE).tolist()},
    }
    return chart(
        "Validation AUC against latency; the recommended encoder is orange",
        [points],
        xaxis=axis(f"Milliseconds to score {latency['rows']:,} rows on one thread", type="log", tickformat=".3~g"),
        yaxis=axis("Mean validation AUC"),
        height=480,
    )


def _uncrowded(lines: list[Summary]) -> list[str]:
    """Each name, unless it would run into that of a better-ranked encoder. Hovering still shows it."""
    points = np.array([(np.log(line["inference_ms"]), line["mean_auc"]) for line in lines])
    named: list[int] = []
    for place, point in enumerate(points):
        label_size = np.ptp(points, axis=0) * (0.09, 0.035)
        if not (np.abs(points[named] - point) < label_size).all(axis=1).any():
            named.append(place)
    return [line["encoder"] if place in named else "" for place, line in enumerate(lines)]
