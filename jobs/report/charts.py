"""Helpers for writing charts as the JSON specifications that plotly.js draws."""

import html
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

BLUE = "#2563a8"
ORANGE = "#d1620a"
GREY = "#9aa5b1"
NEAR_WHITE = "#f3f5f8"
NEAR_BLACK = "#1c2430"
MAX_LABEL_LENGTH = 48

# A trace, an axis or a layout. The keys are plotly's.
Spec = dict[str, Any]


class Chart(TypedDict):
    """What `page.js` reads."""

    title: str
    data: Sequence[Spec]
    layout: Spec


def chart(title: str, traces: Sequence[Spec], **layout: Any) -> Chart:
    return {"title": title, "data": traces, "layout": layout}


def axis(title: str, **settings: Any) -> Spec:
    return {"title": {"text": title}, **settings}


def named_axis(names: Sequence[str], **settings: Any) -> Spec:
    """Name the positions 0, 1 and so on. If the names were data, plotly would read some as numbers or as dates."""
    return {"tickvals": list(range(len(names))), "ticktext": labels(names), **settings}


def labels(texts: Iterable[str]) -> list[str]:
    """Shorten long texts, and escape them all, because plotly.js reads markup and links in its labels."""
    shortened = [text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…" for text in texts]
    return [html.escape(text, quote=False) for text in shortened]


def rounded(values: Iterable[float], digits: int = 4) -> list[float]:
    """Keep a few significant digits, so that a page with the curves of hundreds of fields stays small."""
    return [float(f"{value:.{digits}g}") for value in values]


def segments(starts: Iterable[float], ends: Iterable[float]) -> list[float | None]:
    """Return one coordinate of separate line segments in a single trace. plotly lifts the pen at each None."""
    coordinates: list[float | None] = []
    for start, end in zip(starts, ends, strict=True):
        coordinates += [start, end, None]
    return coordinates
