import os
import re
import subprocess
import sys

import pandas as pd
import pytest
from deltalake import write_deltalake
from typer.main import get_command

from fieldwise.config.loading import load_config
from fieldwise.config.run_config import Config
from fieldwise.store.releases import read_releases
from jobs.cli.app import app
from tests.helpers import ROOT
from tests.jobs.week import day_of_clicks
from tests.manual import PAGES, blocks, commands, documented

MANUAL = "".join(page.read_text() for page in PAGES.values())
FIRST = ["README.md", "python.md"]  # other pages use their model and log
FOLLOWED = [*FIRST, *(page for page in PAGES if page not in [*FIRST, "tutorial.md"])]  # the tutorial has its own test
# Tests of their own take these from the manual, and CI itself runs `make`.
OTHER_PROGRAMS = {"pip", "horovodrun", "torchrun", "java", "sha256sum", "make"}


@pytest.mark.slow
def test_every_page_can_be_followed_from_top_to_bottom(tmp_path):
    rows = pd.concat([day_of_clicks(day, rows=600).to_pandas() for day in range(1, 10)], ignore_index=True)
    rows = rows.rename(columns={"y": "clicked"}).rename_axis("request_id").reset_index()
    rows.to_csv(tmp_path / "clicks.csv.gz", index=False)
    rows.tail(1000).to_parquet(tmp_path / "new_rows.parquet", index=False)
    write_deltalake(tmp_path / "clicks", rows)

    done = subprocess.run(
        [sys.executable, "-m", "tests.manual", *FOLLOWED],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stderr.count("Following:") == len(documented("fieldwise", FOLLOWED))
    assert [own.status for own in read_releases(str(tmp_path / "out/nightly"))] == ["current", "withdrawn"]


def test_the_manual_has_no_example_that_is_not_run():
    found = [block for page in PAGES for block in blocks(page)]
    programs = {words[0] for language, text in found if language == "sh" for words in commands(text)}

    assert {language for language, _ in found} == {"", "sh", "python", "yaml", "text"}
    assert {page for page in PAGES for language, _ in blocks(page) if language == "text"} == {"tutorial.md"}
    assert programs == {"fieldwise", *OTHER_PROGRAMS}


@pytest.mark.parametrize(
    "text", [pytest.param(text, id=page) for page in PAGES for language, text in blocks(page) if language == "yaml"]
)
def test_yaml_examples_are_valid(tmp_path, text):
    from training.comparison.plan import Plan

    (tmp_path / "config.yaml").write_text(text)

    assert Plan(load_config(tmp_path / "config.yaml", ["source.path=a", "label=y", "output=o"])).trials()


def test_every_setting_encoder_and_backbone_is_documented():
    from encoders import ENCODERS
    from training.model.backbones import BACKBONES

    schema = Config.model_json_schema()
    names = {key for section in [schema, *schema["$defs"].values()] for key in section.get("properties", ())}

    assert [name for name in [*names, *ENCODERS, *BACKBONES] if not re.search(rf"`{name}`|\b{name}:", MANUAL)] == []


def test_every_command_and_option_is_in_the_reference():
    reference, jobs = PAGES["config.md"].read_text(), get_command(app).commands
    options = {flag for job in jobs.values() for own in job.params for flag in own.opts if flag.startswith("--")}

    assert [name for name in [*(f"| `{job}" for job in jobs), *options] if name not in reference] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], path
