"""Render a report's template into one page that holds its styles, its scripts and plotly.js."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs


def render(template: str, **values: Any) -> str:
    """Every template needs the value `charts`, which `page.js` draws into the elements that have `data-charts`."""
    environment = Environment(loader=PackageLoader("jobs", "report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["figure"] = _format_figure
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(template).render(plotly=Markup(get_plotlyjs()), **values)


def _format_figure(value: float | None, float_format: str = ".5g") -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return format(value, float_format)
