"""A run's report: the parity audit's verdict, the metrics, what the model has learnt of each field, and its lineage."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from fieldwise.data.tasks import Metrics, SplitMetrics
from fieldwise.serving.bundle import Bundle
from fieldwise.store.verdicts import Verdict
from jobs.report.categorical_fields import categorical_row
from jobs.report.field_row import FieldRow
from jobs.report.numeric_fields import numeric_row
from jobs.report.page import render
from jobs.report.training_charts import calibration_chart, learning_curves
from training.evaluation.insight import Insight
from training.manifest import ModelManifest
from training.model.click_model import ClickModel
from training.stored_model import StoredModel


class _MetricsRow(NamedTuple):
    title: str
    metrics: Metrics


def render_run(stored: StoredModel, model: ClickModel, bundle: Bundle, verdict: Verdict) -> str:
    """`model` is `stored` as loaded, and `verdict` is the parity audit's on `bundle`."""
    manifest = stored.manifest
    insight = Insight(model, stored.shards)
    fields = describe_fields(insight, failed=verdict.causes)
    return render(
        "run.html",
        encoder=manifest.model.encoder["name"],
        backbone=manifest.model.backbone["name"],
        verdict=verdict,
        metrics_rows=_metrics_rows(manifest.metrics),
        fields=fields,
        strongest=max(fields, key=lambda field: field.effect or 0),
        lineage=_lineage(manifest, bundle),
        charts={
            "training": [*learning_curves(manifest.history), calibration_chart(insight)],
            "fields": [field.charts for field in fields],
        },
    )


def describe_fields(insight: Insight, failed: Collection[str]) -> list[FieldRow]:
    """List the fields that `failed` the audit, then the odd ones, and then the rest, each by falling effect."""
    effects = insight.effects()
    encodings = insight.encodings()
    rows = [numeric_row(field, encodings.get(name), effects.get(name)) for name, field in insight.stats.numeric.items()]
    rows += [categorical_row(field, effects.get(name)) for name, field in insight.stats.categorical.items()]
    rows += [_unexamined_row(name, insight.stats.kind_of(name).name) for name in insight.stats.further]
    rows = [replace(row, oddity="failed the audit") if row.name in failed else row for row in rows]
    return sorted(rows, key=lambda row: (row.name not in failed, not row.oddity, -(row.effect or 0)))


def _unexamined_row(name: str, kind: str) -> FieldRow:
    """List a field of a kind for which the report has no figures and no charts, and say so."""
    note = f"{kind}; the report does not examine this kind"
    return FieldRow(name=name, kind=note, oddity=None, effect=None, missing=None, charts=[])


def _metrics_rows(split_metrics: SplitMetrics) -> list[_MetricsRow]:
    """List the whole splits, and then their slices."""
    by_split = split_metrics.by_split()
    rows = [_MetricsRow(split, metrics) for split, metrics in by_split.items()]
    for split, metrics in by_split.items():
        for column, by_value in metrics.slices.items():
            rows += [_MetricsRow(f"{split}, {column} = {value}", sliced) for value, sliced in by_value.items()]
    return rows


def _lineage(manifest: ModelManifest, bundle: Bundle) -> dict[str, str]:
    """Return what the bundle was made from, as text by heading. What is unknown or does not apply is left out."""
    facts = {
        **bundle.statistics.origin.to_document(),
        "statistics": manifest.stats_id,
        "shards": manifest.shards,
        "model": manifest.model.to_document(),
        "training": manifest.train.model_dump(mode="json"),
        "trained on": manifest.runtime,
        "warm start": manifest.warm_start.to_document() if manifest.warm_start else None,
        "bundle": bundle.folder,
    }
    return {heading: _as_text(fact) for heading, fact in facts.items() if fact is not None}


def _as_text(fact: object) -> str:
    return json.dumps(fact, ensure_ascii=False) if isinstance(fact, dict) else str(fact)
