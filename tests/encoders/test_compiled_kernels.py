"""The code that Triton makes for each supported GPU, at the default and the extreme options."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# The most shared memory that a block may have, on a T4, an A100, an L4 and an H100.
SHARED_KIB = {"75": 64, "80": 163, "89": 99, "90": 227}
KERNELS_WITH_DOT = {"_spread_rows", "_forward", "_backward"}
KERNELS = {"_locate", "_interpolate", "_sum_rows", "_dot_rows", "_add_partials", *KERNELS_WITH_DOT}

pytestmark = pytest.mark.slow
every_architecture = pytest.mark.parametrize("architecture", SHARED_KIB)


@pytest.fixture(scope="module")
def compiled():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.encoders.compile_kernels", *SHARED_KIB]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


@every_architecture
def test_every_kernel_compiles_and_fits_shared_memory(compiled, architecture):
    assert {kernel["name"] for kernel in compiled[architecture]} == KERNELS
    assert [kernel for kernel in compiled[architecture] if kernel["shared"] > SHARED_KIB[architecture] * 1024] == []


def test_an_h100_runs_them_without_atomics_or_spills(compiled):
    assert [kernel for kernel in compiled["90"] if kernel["atomics"] or kernel["stack"] > 64] == []


@pytest.mark.parametrize("architecture", ["80", "89", "90"])
def test_products_use_the_tensor_cores(compiled, architecture):
    assert all(kernel["tensor_cores"] for kernel in compiled[architecture] if kernel["name"] in KERNELS_WITH_DOT)


def test_a_t4_multiplies_in_whole_float32_and_spills_little(compiled):
    assert [kernel for kernel in compiled["75"] if kernel["tf32"] or kernel["stack"] > 256] == []


@every_architecture
def test_a_rank_rounds_each_operation_on_its_own(compiled, architecture):
    assert not any(kernel["fused_float64"] for kernel in compiled[architecture] if kernel["name"] == "_interpolate")
