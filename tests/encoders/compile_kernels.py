"""Compile the Triton kernels for the architectures given as arguments, which needs no GPU, and describe the code.

The operators and their launchers run as in training, and Triton specialises each kernel to its arguments as usual.
Only the driver is a stand-in, and nothing is launched.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget

from encoders.ops import kernels
from encoders.ops.basis import MAX_FUSED_SIZE
from encoders.ops.kernels import gpu_basis, gpu_launch, gpu_lookup, operators
from fieldwise.stats.edges import MAX_BINS

MAX_DIM = 1024
MAX_DEGREE = 7


class Driver:
    """What Triton asks of a driver before it compiles."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture  # Triton keeps its target and its compiled kernels by device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def search(bins, extrapolate, batch=64, fields=32):
    x, edges = torch.empty(batch, fields), torch.empty(fields, bins + 1)
    last = torch.empty(fields, dtype=torch.int32)
    operators.locate(x, edges, last, extrapolate)
    operators.interpolate(x, edges, last, edges)


def lookup(rows, further, dim, dtype=torch.float32, batch=64, fields=32):
    table, weights = torch.empty(fields, rows, dim), torch.empty(further, batch, fields)
    first = torch.empty(batch, fields, dtype=torch.int32)
    grad = operators.weighted_rows(table, first, weights, dtype)
    operators.spread_rows(grad, first, weights, rows)
    if further == 1:  # only `deer` learns its weights
        operators.dot_rows(grad, first, table, further)


def basis(bases, dim, waves, batch=64, fields=32):
    x, lines, vectors = torch.empty(batch, fields), torch.empty(fields, 3, bases), torch.empty(fields, bases, dim)
    grad = operators.basis(x, *lines.unbind(dim=1), vectors, waves)
    operators.basis_gradients(grad, x, lines, vectors, waves)


CASES = [
    # The defaults.
    partial(search, 64, True),
    partial(lookup, 65, 1, 16),
    partial(lookup, 129, 1, 4, torch.bfloat16),
    partial(lookup, 16, 0, 8, torch.bfloat16),
    partial(basis, 16, 16, False),
    partial(basis, 32, 16, True),
    # The least. Triton makes a constant of any argument that is 1.
    partial(search, 1, False, batch=1, fields=1),
    partial(lookup, 1, 0, 1, batch=1, fields=1),
    partial(lookup, 2, 1, 1, torch.bfloat16, batch=1, fields=1),
    partial(basis, 1, 1, False, batch=1, fields=1),
    # The most. A table has a row for each edge, and one for a missing value.
    partial(search, MAX_BINS, True),
    partial(lookup, MAX_BINS + 2, 1, 1),
    partial(lookup, MAX_BINS + 2, 1, MAX_DIM),
    partial(lookup, MAX_BINS + 2, 1, MAX_DIM, torch.bfloat16),
    partial(basis, MAX_FUSED_SIZE, MAX_FUSED_SIZE, False),
    partial(basis, MAX_FUSED_SIZE, MAX_FUSED_SIZE, True),
    # B-splines.
    *(partial(lookup, MAX_BINS, degree, 16) for degree in range(MAX_DEGREE + 1)),
    partial(lookup, MAX_DEGREE + 1, MAX_DEGREE, 1),
    partial(lookup, MAX_BINS, MAX_DEGREE, 4),
    partial(lookup, MAX_BINS, MAX_DEGREE, MAX_DIM),
    partial(lookup, MAX_BINS, MAX_DEGREE, MAX_DIM, torch.bfloat16),
]


def describe(compiled):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    ptx = compiled.asm["ptx"]
    return {
        "name": compiled.name,
        "shared": compiled.metadata.shared,
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "tensor_cores": bool(re.search(r"\b(wgmma|mma)\.", ptx)),
        "tf32": ".tf32" in ptx,
        # ptxas may fuse a product that names no rounding into the next sum.
        "fused_float64": bool(re.search(r"\b(fma\.rn|mul)\.f64", ptx)),
    }


def compile_case(case, architecture):
    found = []

    def compile_instead(kernel, grid, *arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, **constants)
        found.append({"case": f"{case.func.__name__}{case.args}", **describe(compiled)})

    triton.runtime.driver.set_active(Driver(architecture))
    kernels.on_gpu = lambda _: True
    gpu_launch.capability = lambda _: divmod(architecture, 10)
    gpu_lookup.launch = gpu_basis.launch = compile_instead
    case()
    return found


if __name__ == "__main__":
    by_architecture = {
        architecture: [kernel for case in CASES for kernel in compile_case(case, int(architecture))]
        for architecture in sys.argv[1:]
    }
    print(json.dumps(by_architecture))
