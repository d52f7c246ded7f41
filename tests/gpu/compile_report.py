"""Compile launch configurations for one architecture, with no GPU, and print JSON reports.

Usage: python -m tests.gpu.compile_report CAPABILITY [D ...]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from icl_cp_kernels.gpu.launch import plan_coefficient_launches, plan_rank_launches
from icl_cp_kernels.gpu.settings import get_device_settings
from icl_cp_kernels.problem import make_problem


def get_source(target, launch):
    """What a real launch gives the compiler: options, and the source's arguments."""
    backend, kernel, keywords = make_backend(target), launch.kernel, launch.get_keywords()
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    return kernel._pack_args(backend, keywords, *bind(**keywords))


def compile_and_report(target, function, source):
    options, signature, *rest = source
    kernel = triton.compile(ASTSource(function, signature, *rest), target, vars(options))
    with tempfile.TemporaryDirectory() as directory:
        (cubin := Path(directory, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "triton": triton.__version__,
        "kernel": kernel.name,
        "tf32": "tf32" in kernel.asm["ptx"],
        "shared": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "barriers": len(re.findall(r"\bbar\.", kernel.asm["ptx"])),  # in the code, not executed
        "int32_arguments": [name for name, kind in signature.items() if kind == "i32"],
    }


def collect_sources(target, dtype, d, n=2000, m=2, g=2000, offset=0):
    """The source of each kernel, for one call. `offset` moves the inputs' addresses."""
    shapes = [(n, d), (n,), (m, d), (g,), (offset + 1, 1, d + 1, d + 1)]
    tensors = [torch.ones(offset + torch.Size(s).numel(), dtype=dtype) for s in shapes]
    tensors = [t[offset:].view(s) for t, s in zip(tensors, shapes, strict=True)]
    problem = make_problem((*tensors, tensors[-1]), (not offset, bool(offset), bool(offset)))
    settings = get_device_settings(d, dtype)
    ranks = torch.empty(offset + m * g, dtype=torch.int32)[offset:].view(1, m, g)
    launches = [*plan_rank_launches(ranks, problem, settings)]
    if dtype == torch.float64:  # as `lsa_sets` calls it
        out = torch.empty(offset + m * g * (d + 1), dtype=dtype)[offset:].view(1, m, g, -1)
        launches += plan_coefficient_launches(out, problem, settings)
    return {launch.kernel: get_source(target, launch) for launch in launches}


def report_all_kernels(target, dtype, d):
    # `Launch.run` reuses a compiled kernel whatever the values, so none of these may specialise it.
    others = [
        collect_sources(target, dtype, d, n=1, m=1, g=1, offset=1),
        collect_sources(target, dtype, d, n=2048, m=16, g=256),
        collect_sources(target, dtype, d, n=3001, m=3, g=33, offset=1),
    ]
    for function, source in collect_sources(target, dtype, d).items():
        recompiles = any(other.get(function, source) != source for other in others)
        about = {"dtype": str(dtype), "d": d, "recompiles": recompiles}
        yield compile_and_report(target, function, source) | about


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    for dtype in (torch.float32, torch.float64):
        for d in map(int, sys.argv[2:] or (15, 16, 31, 32, 63, 64)):
            for report in report_all_kernels(target, dtype, d):
                print(json.dumps(report), flush=True)
