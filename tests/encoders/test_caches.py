"""Kernels compile where the home folder cannot be written. A path below a file stops even root."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from encoders.ops.kernels.caches import CACHE_VARIABLES, prepare_caches
from fieldwise.errors import InputError
from tests.helpers import ROOT

USE_BOTH_CACHES = """
import json, os
import numba, torch, triton  # a user's program may have imported them first
from encoders.ops.kernels import gpu_launch, operators

edges, last = torch.tensor([[0.0, 1.0, 2.0]]), torch.tensor([1], dtype=torch.int32)
index, progress = operators.locate(torch.tensor([[1.5]]), edges, last, False)
stored = triton.runtime.cache.get_cache_manager("ab").put("code", "kernel.txt", binary=False)
folder = os.environ["TRITON_CACHE_DIR"]
print(json.dumps([operators.__file__, index.item(), progress.item(), stored, os.stat(folder).st_mode & 0o777]))
"""


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    for variable in (*CACHE_VARIABLES, "TRITON_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / "file").touch()
    return str(tmp_path / "file" / "folder")


@pytest.mark.parametrize("zipped", [False, True])
def test_without_a_writable_home_or_package_the_caches_are_private_and_temporary(tmp_path, unwritable, zipped):
    installed, temporary = tmp_path / "installed", tmp_path / "temporary"
    temporary.mkdir()
    for package in ("encoders", "fieldwise"):
        shutil.copytree(Path(ROOT, package), installed / package, ignore=shutil.ignore_patterns("__pycache__"))
    (installed / "encoders/ops/kernels/__pycache__").touch()
    source = shutil.make_archive(installed, "zip", installed) if zipped else str(installed)
    environment = os.environ | {"HOME": unwritable, "PYTHONPATH": source, "TMPDIR": str(temporary)}

    output = subprocess.check_output([sys.executable, "-c", USE_BOTH_CACHES], cwd=tmp_path, env=environment)

    module, index, progress, stored, mode = json.loads(output)
    assert module.startswith(source)
    assert (index, progress) == (1, 0.5)
    assert stored.startswith(str(temporary))
    assert mode == 0o700
    assert list(temporary.glob("fieldwise-*")) == []


@pytest.mark.parametrize("variable", CACHE_VARIABLES)
def test_a_chosen_folder_that_cannot_be_written_is_refused(unwritable, monkeypatch, variable):
    monkeypatch.setenv(variable, unwritable)

    with pytest.raises(InputError, match=f"Set {variable} to a folder that this user can write"):
        prepare_caches.__wrapped__()


def test_usable_folders_are_left_as_they_are(tmp_path, unwritable, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "not" / "yet" / "made"))
    before = dict(os.environ)

    prepare_caches.__wrapped__()

    assert dict(os.environ) == before
    assert os.listdir(tmp_path) == ["file"]
