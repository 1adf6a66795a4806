"""How a run's report shows a numeric field."""

import numpy as np

from encoders.interface import Encoding, Floats
from fieldwise.data.kinds.numeric.field import NumericField
from jobs.report.charts import BLUE, GREY, ORANGE, Chart, Spec, axis, chart, named_axis, rounded, segments
from jobs.report.field_row import MOSTLY, FieldRow
from training.evaluation.effects import Effect

HISTOGRAM_BARS = 48
# Up to this many distinct values get a bar each. Whole numbers would fall unevenly into bins, and show false peaks.
FEW_VALUES = 128
TICKS = 7
FAINT_WEIGHT = 0.02  # a soft bucket that never reaches this weight is not drawn
EXTREME_DEVIATION = 100  # as a multiple of the field's usual spread


def numeric_row(field: NumericField, encoding: Encoding | None, effect: Effect | None) -> FieldRow:
    has_values = field.count > 0
    return FieldRow(
        name=field.name,
        kind="numeric",
        oddity=_oddity(field),
        effect=effect.strength if effect else None,
        missing=field.missing_share,
        charts=_charts(field, encoding or Encoding(), effect) if has_values else [],
        mean=field.mean if has_values else None,
        std=field.std if has_values else None,
    )


def _oddity(field: NumericField) -> str | None:
    if field.oddity:
        return field.oddity
    if field.std > EXTREME_DEVIATION * field.spread:
        return "has extreme values"
    if field.missing_share > MOSTLY:
        return "mostly missing"
    return None


class _Scale:
    """The x axis of a field's charts: linear near the centre and logarithmic far from it, so that tails fit in."""

    def __init__(self, field: NumericField) -> None:
        self._field = field
        self._ends = self.positions(field.summary.values[[0, -1]])
        self.length = max(float(np.ptp(self._ends)), 1)
        self._margin = self.length / 30
        self.limits = rounded([self._ends[0] - self._margin, self._ends[1] + self._margin])
        ticks = self._choose_ticks()
        self.axis: Spec = {
            "tickvals": self.x(ticks),
            "ticktext": _distinct_texts(ticks),
            "range": self.limits,
            "zeroline": False,
        }

    def positions(self, values: Floats) -> Floats:
        return np.arcsinh((values - self._field.center) / self._field.spread)

    def x(self, values: Floats) -> list[float]:
        """Return the positions of raw values as a trace holds them."""
        return rounded(self.positions(values))

    def _choose_ticks(self) -> Floats:
        """Choose values that the field really takes, about evenly spaced along the axis, and not too close together."""
        values = self._field.summary.values
        wanted_positions = np.linspace(self._ends[0], self._ends[1], TICKS)
        distances = np.abs(self.positions(values)[:, None] - wanted_positions)
        ticks = np.unique(values[distances.argmin(axis=0)])
        gaps = np.diff(self.positions(ticks), prepend=-np.inf)
        return ticks[gaps > 2 * self._margin]


def _distinct_texts(values: Floats) -> list[str]:
    """Write the values with the fewest digits that tell them apart. Any two float64 values differ within 17."""
    for digits in range(3, 18):
        # With fewer than six digits in the format, 12000 would be written as 1.2e+04.
        texts = [f"{value:.{max(digits, 6)}g}" for value in rounded(values, digits)]
        if len(set(texts)) == len(values):
            break
    return texts


def _charts(field: NumericField, encoding: Encoding, effect: Effect | None) -> list[Chart]:
    scale = _Scale(field)
    charts = [_distribution_chart(field, encoding, scale)]
    if field.varies and encoding.edges is not None and encoding.learnt_edges is not None:
        charts.append(_moved_edges_chart(encoding.edges, encoding.learnt_edges, scale))
    if field.varies and encoding.weights_at is not None and encoding.weights is not None:
        charts.append(_soft_buckets_chart(encoding.weights_at, encoding.weights, scale))
    if effect:
        charts.append(_effect_chart(effect, scale))
    return charts


def _distribution_chart(field: NumericField, encoding: Encoding, scale: _Scale) -> Chart:
    positions = scale.positions(field.summary.values)
    rows = field.summary.counts
    bar_width = scale.length / FEW_VALUES
    if len(positions) > FEW_VALUES:
        binned_rows, bounds = np.histogram(positions, HISTOGRAM_BARS, weights=rows)
        has_rows = binned_rows > 0
        positions = (bounds[1:] + bounds[:-1])[has_rows] / 2
        rows = binned_rows[has_rows]
        bar_width = float(bounds[1] - bounds[0])
    bars = {
        "type": "bar",
        "x": rounded(positions),
        "y": rows.tolist(),
        "width": bar_width,
        "hoverinfo": "y",
        "marker": {"color": GREY},
    }

    if encoding.edges is None:
        title = "Train rows, and the statistics' edges"
        edges = field.bucket_edges
    else:
        title = "Train rows, and the encoder's edges"
        edges = encoding.edges
    # The edges are marks in a strip below the bars, which has a second y axis.
    marks = {
        "x": scale.x(edges),
        "y0": 0,
        "dy": 0,
        "yaxis": "y2",
        "mode": "markers",
        "marker": {"symbol": "line-ns-open", "color": BLUE, "size": 10},
        "hovertext": _hover_texts(edges),
        "hoverinfo": "text",
    }
    one_bar_dominates = rows.max() > field.count / 2
    return chart(
        title,
        [bars, marks],
        xaxis={**scale.axis, "anchor": "y2"},
        yaxis=axis("Rows", domain=[0.12, 1], type="log" if one_bar_dominates else "linear"),
        yaxis2={"domain": [0, 0.1], "visible": False},
        showlegend=False,
    )


def _moved_edges_chart(start: Floats, learnt: Floats, scale: _Scale) -> Chart:
    moves = {
        "x": segments(scale.x(start), scale.x(learnt)),
        "y": segments([1] * len(start), [0] * len(learnt)),
        "mode": "lines+markers",
        "hoverinfo": "skip",
        "line": {"color": ORANGE},
    }
    return chart(
        "How DEER moved the edges",
        [moves],
        xaxis=scale.axis,
        yaxis=named_axis(["learnt", "start"], zeroline=False),
        height=150,
        showlegend=False,
    )


def _soft_buckets_chart(values: Floats, weights: Floats, scale: _Scale) -> Chart:
    """`weights` has the shape (values, soft buckets)."""
    # With very many buckets, even an equal share would be faint.
    half_of_equal_share = 1 / (2 * weights.shape[1])
    x = scale.x(values)
    curves = [
        {"x": x, "y": bucket_weights.round(3).tolist(), "mode": "lines", "hoverinfo": "y"}
        for bucket_weights in weights.T
        if bucket_weights.max() > min(FAINT_WEIGHT, half_of_equal_share)
    ]
    return chart("AutoDis: the weight of each soft bucket", curves, xaxis=scale.axis, showlegend=False)


def _effect_chart(effect: Effect, scale: _Scale) -> Chart:
    is_missing = np.isnan(effect.values)
    values = effect.values[~is_missing]
    title = "Effect on the score"
    traces: list[Spec] = [
        {
            "x": scale.x(values),
            "y": rounded(effect.log_odds[~is_missing], 3),
            "mode": "lines+markers",
            "line": {"color": BLUE},
            "hovertext": _hover_texts(values),
            "hoverinfo": "y+text",
        }
    ]
    if is_missing.any():
        (missing_effect,) = rounded(effect.log_odds[is_missing], 3)
        title += " (dashed: missing)"
        traces.append(
            {
                "x": scale.limits,
                "y": [missing_effect, missing_effect],
                "mode": "lines",
                "line": {"color": ORANGE, "dash": "dash"},
                "hoverinfo": "y",
            }
        )
    return chart(title, traces, xaxis=scale.axis, yaxis=axis("Log odds"), showlegend=False)


def _hover_texts(values: Floats) -> list[str]:
    return [f"{value:.7g}" for value in values]
