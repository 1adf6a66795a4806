"""Plain pip, outside the checkout. The libraries are this environment's, so that nothing is downloaded."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.synthetic import click_log
from tests.helpers import ROOT
from tests.infrastructure import build_wheel, python_with_libraries
from tests.manual import documented


def as_git_url(folder):
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "out", "conf", "tests", "__pycache__"))
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True, capture_output=True)
    return f"git+file://{folder}"


def installed(folder, package):
    python = python_with_libraries(folder)
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", *offline, package], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    return {path.relative_to(packages): path.read_bytes() for path in packages.glob("[a-z]*/**/*") if is_ours(path)}


def is_ours(path):
    return path.is_file() and path.suffix != ".pyc" and "dist-info" not in str(path)


@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_the_same_files_which_take_a_file_elsewhere_to_a_model(tmp_path):
    from_git = installed(tmp_path / "a", as_git_url(tmp_path / "repository"))
    assert from_git == installed(tmp_path / "b", build_wheel(tmp_path))
    (folder := tmp_path / "my data").mkdir()
    click_log(600, 3, 1).to_pandas().to_csv(folder / "clicks.csv.gz", index=False)

    for arguments in (["init", "clicks.csv.gz", "--label", "clicked"], ["run", "fieldwise.yaml"]):
        printed = subprocess.check_output([tmp_path / "a/bin/fieldwise", *arguments, "--json"], cwd=folder)

    assert json.loads(printed)["published"]


@pytest.mark.parametrize("words", documented("pip"), ids=" ".join)
def test_the_manuals_pip_commands_resolve_against_what_is_installed(words):
    pip = [sys.executable, "-m", *words, "--dry-run", "--no-index", "--no-build-isolation"]

    assert "Would install fieldwise" in subprocess.check_output(pip, cwd=ROOT, text=True)
