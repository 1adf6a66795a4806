"""What the reports share: the page, and charts as the specifications that plotly.js draws."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

BLUE, ORANGE, GREY = "#2563a8", "#d1620a", "#9aa5b1"

Chart = dict[str, Any]


def render(template: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("jobs", "report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["figure"] = _figure
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(template).render(plotly=Markup(get_plotlyjs()), **values)


def _figure(value: float | None, form: str = ".5g") -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else format(value, form)


def chart(title: str, traces: Sequence[dict[str, Any]], **layout: Any) -> Chart:
    return {"title": title, "data": traces, "layout": layout}


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **settings}


def named_axis(names: Sequence[str], **settings: Any) -> dict[str, Any]:
    """For positions 0, 1 and so on. Given as data, a name that looks like a number or a date would become one."""
    return {"tickvals": list(range(len(names))), "ticktext": labels(names), **settings}


def labels(texts: Iterable[str]) -> list[str]:
    """plotly.js reads markup and links in its labels."""
    return [html.escape(text if len(text) <= 48 else f"{text[:47]}…", quote=False) for text in texts]


def short(values: Iterable[float], digits: int = 4) -> list[float]:
    """Hundreds of fields' curves stay small this way."""
    return [float(f"{value:.{digits}g}") for value in values]
