import re

import pytest

from fieldwise.config import Config, load_config
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(f"```{language}\n(.*?)```", re.DOTALL)
    return [pytest.param(block, id=page.name) for page in PAGES for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code):
    names = {"__name__": __name__}

    exec(code, names)

    assert {"stats", "Waves"} & names.keys()


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_are_valid(tmp_path, text):
    from training.model import resolve_settings

    (tmp_path / "config.yaml").write_text(text)

    assert resolve_settings(load_config(tmp_path / "config.yaml", ["source.path=a", "label=y", "output=o"]).model)


def test_every_setting_encoder_and_backbone_is_documented():
    from encoders import ENCODERS
    from training.backbones import BACKBONES

    schema, manual = Config.model_json_schema(), "".join(page.read_text() for page in PAGES)
    sections = [schema, *schema["$defs"].values()]
    names = {key for section in sections for key in section["properties"]}

    assert [name for name in [*names, *ENCODERS, *BACKBONES] if not re.search(rf"`{name}`|\b{name}:", manual)] == []
