"""The manual's examples. As a script, it follows the given pages from top to bottom, on one Spark session."""

import logging
import re
import shlex
import sys
from pathlib import Path

from tests.helpers import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page):
    """Each one's language and text."""
    return re.findall(r"```(\w*)\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(text):
    return [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]


def documented(program, pages=PAGES):
    """The words of each command in these pages that starts this program."""
    scripts = (text for page in pages for language, text in blocks(page) if language == "sh")
    return [words for script in scripts for words in commands(script) if words[0] == program]


def follow(page):
    for language, text in blocks(page):
        if language == "yaml" and (name := re.match(r"# (\w+\.yaml)\n", text)):
            Path(name[1]).write_text(text)
        elif language == "python":
            exec(text, {"__name__": __name__})
        elif language == "sh":
            for words in commands(text):
                if words[0] == "fieldwise":
                    run_command(words[1:])


def run_command(arguments):
    from jobs.cli.app import app

    print("Following:", *arguments, file=sys.stderr)
    logging.disable(logging.INFO)
    try:
        app(arguments)
    except SystemExit as ended:
        if ended.code:
            raise


if __name__ == "__main__":
    from fieldwise.config.settings import SparkSettings
    from pipelines.spark.session import start_spark

    start_spark(SparkSettings(master="local[2]"))
    for page in sys.argv[1:]:
        follow(page)
