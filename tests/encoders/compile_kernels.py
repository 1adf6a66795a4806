"""Compile every Triton kernel for an H100 as training would launch it, which needs no GPU, and describe the code."""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from encoders.kernels import gpu_basis, gpu_lookup

found = []


def compile_instead(kernel, grid, *arguments, **constants):
    given = dict(zip(kernel.arg_names, arguments, strict=False))
    constants |= {name: 1 for name, value in given.items() if isinstance(value, int) and value == 1}
    signature = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names}
    aligned = [place for place, value in enumerate(arguments) if isinstance(value, torch.Tensor) or value % 16 == 0]
    source = ASTSource(kernel, signature, constants, {(place,): [["tt.divisibility", 16]] for place in aligned})
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
    with tempfile.NamedTemporaryFile() as file:
        file.write(code["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    found.append(
        {
            "name": kernel.__name__,
            "atomics": bool(re.search(r"\b(atom|red)\.", code["ptx"])),
            "tensor_cores": "mma" in code["ptx"],
            "registers": int(re.search(r"REG:(\d+)", usage)[1]),
            "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        }
    )


gpu_lookup.launch = gpu_basis.launch = compile_instead
x = torch.empty(64, 32)
first = x.int()
gpu_lookup.locate(x, torch.empty(32, 65), first[0], True, first, x)
for rows, further, dim, dtype in [(65, 1, 16, torch.float32), (129, 1, 4, torch.bfloat16), (16, 0, 8, torch.bfloat16)]:
    table, weights, out = (
        torch.empty(32, rows, dim),
        torch.empty(further, 64, 32),
        torch.empty(64, 32, dim, dtype=dtype),
    )
    gpu_lookup.sum_rows(table, first, weights, out)
    gpu_lookup.spread_rows(out, first, weights, table)
gpu_lookup.dot_rows(out, first, table, x[None])
for bases, waves in [(16, False), (32, True)]:
    lines, vectors, out = torch.empty(32, 3, bases), torch.empty(32, bases, 16), torch.empty(64, 32, 16)
    gpu_basis.forward(x, lines, vectors, waves, out)
    gpu_basis.backward(out, x, lines, vectors, waves)
print(json.dumps(found))
