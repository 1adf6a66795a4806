"""Follow docs/tutorial.md as a reader would, and compare what each step prints with what the page shows."""

import re
import shutil

import pytest

from tests.helpers import ROOT, command
from tests.manual import blocks, commands

DECIMAL = r"\b0\.\d+"


def assert_shown(printed, shown):
    """`...` stands for part of a path. Metrics and probabilities may differ a little between processors."""
    pattern = re.escape(re.sub(DECIMAL, "DECIMAL", shown)).replace(re.escape("..."), r"\S+")
    match = re.fullmatch(pattern.replace("DECIMAL", f"({DECIMAL})"), printed)
    assert match, f"The tutorial shows\n{shown}\nbut the step printed\n{printed}"
    expected = [float(number) for number in re.findall(DECIMAL, shown)]
    assert [float(number) for number in match.groups()] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "conf/demo_data/flights.csv.gz", tmp_path)
    monkeypatch.chdir(tmp_path)
    variables = {}
    printed = ""
    compared = 0

    for language, text in blocks("tutorial.md"):
        if language == "sh":
            (words,) = commands(text)
            done = command(*words[1:])
            assert done.returncode == (4 if "# exits 4" in text else 0), done.stderr
            printed = done.stdout
        elif language == "python":
            exec(text, variables)
            printed = capsys.readouterr().out
        else:
            assert_shown(printed, text)
            compared += 1

    assert compared == 5
