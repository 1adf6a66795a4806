"""Read a report without a browser."""

import html
import json
import re


def text_of(page):
    """The words of the page's body, with single spaces between them."""
    body = page.partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def charts_of(page):
    """The charts that the page's script would draw, by section."""
    return json.loads(re.search(r'<script type="application/json" id="charts">(.*?)</script>', page)[1])
