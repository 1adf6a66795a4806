"""The charts of a run's learning curves and of its calibration."""

from collections.abc import Sequence

from jobs.report.charts import BLUE, GREY, ORANGE, Chart, Spec, axis, chart
from training.evaluation.insight import Insight
from training.loop.schedule import History, best_epoch

EPOCH_TICKS = 8
_DOTTED = {"color": GREY, "dash": "dot", "width": 1}


def learning_curves(history: History) -> list[Chart]:
    epochs = [validation.epoch for validation in history]

    def curve(values: Sequence[float], name: str, colour: str) -> Spec:
        return {"x": epochs, "y": values, "name": name, "mode": "lines+markers", "line": {"color": colour}}

    valid_auc = curve([validation.valid_value for validation in history], "valid", BLUE)
    train_loss = curve([validation.train_loss for validation in history], "train", ORANGE)
    valid_loss = curve([validation.valid_loss for validation in history], "valid", BLUE)

    # Ticks stand at whole epochs, unless training ended within the first.
    tick_step = max(1, epochs[-1] // EPOCH_TICKS) if epochs[-1] >= 1 else None
    epoch_axis = axis("Epoch (dotted: the one kept)", dtick=tick_step)
    kept = best_epoch(history)
    kept_line = {"type": "line", "x0": kept, "x1": kept, "y0": 0, "y1": 1, "yref": "paper", "line": _DOTTED}
    return [
        chart("Validation AUC", [valid_auc], xaxis=epoch_axis, shapes=[kept_line]),
        chart("Log loss", [train_loss, valid_loss], xaxis=epoch_axis, shapes=[kept_line]),
    ]


def calibration_chart(insight: Insight) -> Chart:
    predicted, observed = insight.calibration()
    ends = [0, float(max(predicted.max(initial=0), observed.max(initial=0)))]
    diagonal = {"x": ends, "y": ends, "mode": "lines", "line": _DOTTED, "hoverinfo": "skip"}
    points = {"x": predicted.tolist(), "y": observed.tolist(), "mode": "markers", "marker": {"color": BLUE}, "name": ""}
    return chart(
        f"Calibration on {len(insight.rows):,} validation rows",
        [diagonal, points],
        xaxis=axis("Predicted"),
        yaxis=axis("Observed"),
        showlegend=False,
    )
