"""Each config gets the code that lies beside it."""

import importlib
import subprocess
import sys

import pytest

from benchmarks.synthetic import click_log
from fieldwise import Scorer
from fieldwise.config.loading import load_config
from jobs.launch.children import child_environment
from jobs.user_modules import importing_beside
from tests.helpers import run_job, write_config

PARTS = """
import torch
from shop_helpers import LOGIT


class Constant(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, vectors):
        return 0 * self.unused * vectors.sum((1, 2)) + LOGIT
"""


def write_project(folder, logit):
    rows = click_log(300, numeric=1)
    keys = {"model": {"backbone": "shop_parts:Constant", "dim": 2}, "train": {"epochs": 1}}
    config = write_config(folder, source=rows, label="clicked", numeric=["n0"], **keys)
    (folder / "shop_parts.py").write_text(PARTS)
    (folder / "shop_helpers.py").write_text(f"LOGIT = {logit}\n")
    return config


@pytest.mark.slow
def test_two_configs_in_one_process_each_train_their_own_code(spark, tmp_path):
    path_before = list(sys.path)
    configs = [write_project(tmp_path / name, logit) for name, logit in (("low", -9), ("high", 9))]

    low, high = (Scorer.load(run_job("export", config)["bundle"]).predict({"n0": [0.0]})[0] for config in configs)

    assert low < 0.01 < 0.99 < high
    assert [entry for entry in sys.path if entry.startswith(str(tmp_path))] == []
    assert set(path_before) <= set(sys.path)
    assert not {"shop_parts", "shop_helpers"} & set(sys.modules)


@pytest.fixture
def callers_module(tmp_path, monkeypatch):
    write_project(tmp_path / "caller", 1)
    monkeypatch.syspath_prepend(tmp_path / "caller")
    yield importlib.import_module("shop_parts")
    del sys.modules["shop_parts"], sys.modules["shop_helpers"]


def test_a_module_of_the_same_name_in_the_calling_program_is_neither_used_nor_lost(tmp_path, callers_module):
    config = write_project(tmp_path / "job", 2)
    script = "import shop_helpers; print(shop_helpers.LOGIT)"

    with importing_beside(config, load_config(config)):
        here = importlib.import_module("shop_parts").LOGIT
        in_a_rank = subprocess.check_output([sys.executable, "-P", "-c", script], env=child_environment(1))

    assert (here, int(in_a_rank)) == (2, 2)
    assert importlib.import_module("shop_parts") is callers_module
    assert importlib.import_module("shop_helpers").LOGIT == 1
