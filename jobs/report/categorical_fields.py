"""How a run's report shows a categorical field."""

from collections.abc import Sequence

from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, MISSING_ID, UNSEEN_ID, Vocabulary
from jobs.report.charts import BLUE, GREY, Chart, axis, chart, named_axis, rounded
from jobs.report.field_row import MOSTLY, FieldRow
from training.evaluation.effects import EFFECT_TOKENS, Effect


def categorical_row(field: Vocabulary, effect: Effect | None) -> FieldRow:
    is_hashed = bool(field.buckets)
    has_few_known_values = not is_hashed and sum(field.counts) < (1 - MOSTLY) * field.rows
    return FieldRow(
        name=field.name,
        kind=f"{field.size:,} hashed ids" if is_hashed else f"{field.size:,} ids",
        oddity="mostly missing or rare" if has_few_known_values else None,
        effect=effect.strength if effect else None,
        missing=field.missing / field.rows,
        charts=_charts(field, effect),
    )


def _charts(field: Vocabulary, effect: Effect | None) -> list[Chart]:
    tokens = field.tokens[:EFFECT_TOKENS]
    charts = []
    if tokens:
        counts = field.counts[:EFFECT_TOKENS]
        charts.append(_bar_chart("The most frequent values in the train rows", tokens, counts, "Rows", GREY))
    if effect:
        name_of = dict(enumerate(tokens, FIRST_ID))
        name_of[MISSING_ID] = "(missing)"
        name_of[UNSEEN_ID] = "(rare or new)"
        names = [name_of[id_] for id_ in effect.values]
        charts.append(_bar_chart("Effect on the score", names, rounded(effect.log_odds, 3), "Log odds", BLUE))
    return charts


def _bar_chart(title: str, names: Sequence[str], heights: Sequence[float], unit: str, colour: str) -> Chart:
    bars = {"type": "bar", "y": list(heights), "marker": {"color": colour}, "hoverinfo": "y"}
    return chart(title, [bars], xaxis=named_axis(names), yaxis=axis(unit), height=280)
