import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

# Chromium would otherwise look up its makers' hosts at every start.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
TIMEOUT_MS = 120_000  # a page holds all of plotly.js, which loads slowly while other tests keep the cores busy


@contextmanager
def opened(report):
    """The page in headless Chromium. On leaving, it must have raised no error and asked for nothing but itself."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "The tests need Chromium on the PATH."
    errors, requests, address = [], [], Path(report).as_uri()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
        page.goto(address)
        yield page
    assert (errors, requests) == ([], [address])
