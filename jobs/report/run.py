"""A run's report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from expectations.checkpoint import Verdict
from fieldwise.serving.bundle import Bundle
from fieldwise.stats.numeric_field import NumericField
from jobs.report.field_charts import categorical_charts, numeric_charts
from jobs.report.page import BLUE, GREY, ORANGE, Chart, axis, chart, render
from training.evaluation.insight import Encoding, Insight
from training.loop.recipe import Runtime
from training.loop.schedule import History, best_epoch
from training.model.click_model import ClickModel
from training.runs import StoredModel

MOSTLY = 0.9
EXTREME = 100  # a deviation this many times the field's usual spread


@dataclass(frozen=True)
class FieldLine:
    name: str
    kind: str
    oddity: str | None
    effect: float | None
    missing: float
    charts: list[Chart]
    mean: float | None = None
    std: float | None = None


def render_run(stored: StoredModel, model: ClickModel, bundle: Bundle, verdict: Verdict) -> str:
    insight, run = Insight(model, stored.shards), stored.manifest
    fields = describe_fields(insight, verdict.causes)
    lineage = {**bundle.statistics.origin, "statistics": run["stats_id"], "shards": run["shards"]}
    lineage |= {
        "model": run["model"],
        "training": run["train"],
        "trained on": Runtime(**run["runtime"]) if "runtime" in run else None,  # older manifests have none
        "warm start": run["warm_start"],
        "bundle": bundle.folder,
    }
    return render(
        "run.html",
        run=run,
        verdict=verdict,
        fields=fields,
        strongest=max(fields, key=lambda field: field.effect or 0),
        lineage={
            key: json.dumps(own, ensure_ascii=False) if isinstance(own, dict) else own for key, own in lineage.items()
        },
        charts={"training": _training_charts(run["history"], insight), "fields": [field.charts for field in fields]},
    )


def describe_fields(insight: Insight, failed: Mapping[str, str]) -> list[FieldLine]:
    """Odd fields first, and then by their effect."""
    stats, effects, encodings, fields = insight.stats, insight.effects(), insight.encodings(), []
    strengths = {name: effect.strength for name, effect in effects.items()}
    audit = dict.fromkeys(failed, "failed the audit")
    for name, field in stats.numeric.items():
        charts = numeric_charts(field, encodings.get(name, Encoding()), effects.get(name))
        missing, moments = field.missing_share, (field.mean, field.std) if field.count else ()
        oddity = audit.get(name) or _oddity(field, missing)
        fields.append(FieldLine(name, "numeric", oddity, strengths.get(name), missing, charts, *moments))
    for name, own in stats.categorical.items():
        missing, kind = own.missing / own.rows, f"{own.size:,} {'hashed ' if own.buckets else ''}ids"
        unknown = not own.buckets and sum(own.counts) < (1 - MOSTLY) * own.rows
        oddity = audit.get(name) or ("mostly missing or rare" if unknown else None)
        charts = categorical_charts(own, effects.get(name))
        fields.append(FieldLine(name, kind, oddity, strengths.get(name), missing, charts))
    return sorted(fields, key=lambda own: (own.name not in failed, not own.oddity, -(own.effect or 0)))


def _oddity(field: NumericField, missing: float) -> str | None:
    if field.oddity:
        return field.oddity
    if field.std > EXTREME * field.spread:
        return "has extreme values"
    return "mostly missing" if missing > MOSTLY else None


def _training_charts(history: History, insight: Insight) -> list[Chart]:
    epochs = [validation["epoch"] for validation in history]

    def curve(key: Literal["train_logloss", "valid_logloss", "valid_auc"], name: str, colour: str) -> dict[str, Any]:
        values = [validation[key] for validation in history]
        return {"x": epochs, "y": values, "name": name, "mode": "lines+markers", "line": {"color": colour}}

    best, (predicted, observed) = best_epoch(history), insight.calibration()
    dotted = {"color": GREY, "dash": "dot", "width": 1}
    by_epoch = {
        "xaxis": axis("Epoch (dotted: the one kept)", dtick=max(1, epochs[-1] // 8) if epochs[-1] >= 1 else None),
        "shapes": [{"type": "line", "x0": best, "x1": best, "y0": 0, "y1": 1, "yref": "paper", "line": dotted}],
    }
    ends = [0, float(max(predicted.max(initial=0), observed.max(initial=0)))]
    calibration = [
        {"x": ends, "y": ends, "mode": "lines", "line": dotted, "hoverinfo": "skip"},
        {"x": predicted.tolist(), "y": observed.tolist(), "mode": "markers", "marker": {"color": BLUE}, "name": ""},
    ]
    return [
        chart("Validation AUC", [curve("valid_auc", "valid", BLUE)], **by_epoch),
        chart("Log loss", [curve("train_logloss", "train", ORANGE), curve("valid_logloss", "valid", BLUE)], **by_epoch),
        chart(
            f"Calibration on {len(insight.rows):,} validation rows",
            calibration,
            xaxis=axis("Predicted"),
            yaxis=axis("Observed"),
            showlegend=False,
        ),
    ]
