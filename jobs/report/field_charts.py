"""The charts of one field."""

from typing import Any

import numpy as np

from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary
from jobs.report.page import BLUE, GREY, ORANGE, Chart, axis, chart, named_axis, short
from training.evaluation.insight import EFFECT_TOKENS, Effect, Encoding, Floats

BARS, TICKS = 48, 7
FEW_VALUES = 128  # get a bar each: whole numbers would fall unevenly into bars, and show false peaks
FAINT = 0.02  # a soft bucket that never has this weight is not drawn


class _Scale:
    """Straight near the centre and logarithmic far from it, so that a tail and the bulk both show."""

    def __init__(self, field: NumericField) -> None:
        self.field, self.ends = field, np.arcsinh((field.summary.values[[0, -1]] - field.center) / field.spread)

    def place(self, values: Floats) -> Floats:
        return np.arcsinh((values - self.field.center) / self.field.spread)

    def axis(self) -> dict[str, Any]:
        """Ticks at values that the field really takes, with as many digits as tell them apart."""
        values, margin = self.field.summary.values, max(float(np.ptp(self.ends)), 1) / 30
        gaps = np.abs(self.place(values)[:, None] - np.linspace(self.ends[0], self.ends[1], TICKS))
        ticks = np.unique(values[gaps.argmin(axis=0)])
        ticks = ticks[np.diff(self.place(ticks), prepend=-np.inf) > 2 * margin]
        spelt = ([f"{tick:.{max(digits, 6)}g}" for tick in short(ticks, digits)] for digits in range(3, 18))
        texts = next(own for own in spelt if len(set(own)) == len(ticks))
        limits = short(self.ends + np.array([-margin, margin]))
        return {"tickvals": short(self.place(ticks)), "ticktext": texts, "range": limits, "zeroline": False}


def numeric_charts(field: NumericField, encoding: Encoding, effect: Effect | None) -> list[Chart]:
    if not field.count:
        return []
    scale = _Scale(field)
    shared = {"xaxis": scale.axis(), "showlegend": False}
    charts = [_distribution(field, encoding, scale, shared)]
    if encoding.edges is not None and encoding.learnt_edges is not None and field.varies:
        moves = zip(short(scale.place(encoding.edges)), short(scale.place(encoding.learnt_edges)), strict=True)
        x = [place for move in moves for place in (*move, None)]
        lines = {"x": x, "y": [1, 0, None] * (len(x) // 3), "mode": "lines+markers", "hoverinfo": "skip"}
        sides = named_axis(["learnt", "start"], zeroline=False)
        charts.append(
            chart("How DEER moved the edges", [lines | {"line": {"color": ORANGE}}], yaxis=sides, height=150, **shared)
        )
    if encoding.weights_at is not None and encoding.weights is not None and field.varies:
        at = short(scale.place(encoding.weights_at))
        curves = [
            {"x": at, "y": own.round(3).tolist(), "mode": "lines", "hoverinfo": "y"}
            for own in encoding.weights.T
            if own.max() > min(FAINT, 1 / (2 * encoding.weights.shape[1]))
        ]
        charts.append(chart("AutoDis: the weight of each soft bucket", curves, **shared))
    return [*charts, _effect(effect, scale, shared)] if effect else charts


def _distribution(field: NumericField, encoding: Encoding, scale: _Scale, shared: dict[str, Any]) -> Chart:
    summary, whose = field.summary, "the statistics'" if encoding.edges is None else "the encoder's"
    places, rows, width = scale.place(summary.values), summary.counts, max(np.ptp(scale.ends), 1) / FEW_VALUES
    if len(places) > FEW_VALUES:
        rows, bounds = np.histogram(places, BARS, weights=rows)
        places, rows, width = (bounds[1:] + bounds[:-1])[rows > 0] / 2, rows[rows > 0], bounds[1] - bounds[0]
    bars = {"type": "bar", "x": short(places), "y": rows.tolist(), "width": float(width), "hoverinfo": "y"}
    bars |= {"marker": {"color": GREY}}
    edges = field.bucket_edges if encoding.edges is None else encoding.edges
    marks = {"x": short(scale.place(edges)), "y0": 0, "dy": 0, "yaxis": "y2", "mode": "markers"}
    marks |= {"marker": {"symbol": "line-ns-open", "color": BLUE, "size": 10}}
    return chart(
        f"Train rows, and {whose} edges",
        [bars, marks | _hover(edges)],
        yaxis=axis("Rows", domain=[0.12, 1], type="log" if rows.max() > field.count / 2 else "linear"),
        yaxis2={"domain": [0, 0.1], "visible": False},
        **shared | {"xaxis": shared["xaxis"] | {"anchor": "y2"}},
    )


def _effect(effect: Effect, scale: _Scale, shared: dict[str, Any]) -> Chart:
    known = ~np.isnan(effect.values)
    curve = {"x": short(scale.place(effect.values[known])), "y": short(effect.log_odds[known], 3)}
    traces = [curve | {"mode": "lines+markers", "line": {"color": BLUE}} | _hover(effect.values[known], "y+text")]
    if not known.all():
        level = {"x": shared["xaxis"]["range"], "y": short(effect.log_odds[~known], 3) * 2, "hoverinfo": "y"}
        traces.append(level | {"mode": "lines", "line": {"color": ORANGE, "dash": "dash"}})
    title = "Effect on the score" + ("" if known.all() else " (dashed: missing)")
    return chart(title, traces, yaxis=axis("Log odds"), **shared)


def _hover(values: Floats, shown: str = "text") -> dict[str, Any]:
    return {"hovertext": [f"{value:.7g}" for value in values], "hoverinfo": shown}


def categorical_charts(field: Vocabulary, effect: Effect | None) -> list[Chart]:
    def bars(title: str, names: list[str], heights: list[Any], unit: str, colour: str) -> Chart:
        trace = {"type": "bar", "y": heights, "marker": {"color": colour}, "hoverinfo": "y"}
        return chart(title, [trace], xaxis=named_axis(names), yaxis=axis(unit), height=280)

    names, rows = list(field.tokens[:EFFECT_TOKENS]), list(field.counts[:EFFECT_TOKENS])
    charts = [bars("The most frequent values in the train rows", names, rows, "Rows", GREY)] if names else []
    if effect:
        name_of = dict(enumerate(names, FIRST_ID)) | {MISSING_ID: "(missing)", UNSEEN_ID: "(rare or new)"}
        tried = [name_of[own] for own in effect.values]
        charts.append(bars("Effect on the score", tried, short(effect.log_odds, 3), "Log odds", BLUE))
    return charts
