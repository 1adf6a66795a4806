"""A run's report: one HTML file that opens offline."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from expectations.parity import Verdict
from fieldwise.bundle import Bundle
from training.runs import StoredModel


def render_run(model: StoredModel, bundle: Bundle, verdict: Verdict) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["figure"] = _figure
    stats = bundle.statistics
    numeric = sorted(
        ((name, field.describe()) for name, field in stats.numeric.items()), key=lambda f: not f[1]["oddity"]
    )
    template = environment.get_template("run.html")
    return template.render(run=model.manifest, stats=stats, numeric=numeric, bundle=bundle, verdict=verdict)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.5g}"
