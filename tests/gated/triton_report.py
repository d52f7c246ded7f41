"""Compile the gated kernels for one architecture, with no GPU, and print JSON reports.

Usage: python -m tests.gated.triton_report CAPABILITY [WARP_COUNT ...]
"""

import json
import sys

import torch
from triton.backends.compiler import GPUTarget

from icl_cp_kernels.gated import Parameters, _batches
from icl_cp_kernels.gated.gpu import launch

from ..gpu.compile_report import compile_and_report, get_source
from .tables import table


def collect_sources(target, n, d, g, kind="skewed", side="both"):
    x, y = table(n + 1, d, kind)
    _, batch = next(_batches(x[:n], y[:n], x[n:], Parameters(), side, None))
    z = torch.ones(g + d, dtype=torch.float64)[None, d:]  # at an odd address, for an odd d
    launches = launch.plan_counts_launch(batch, z), launch.plan_sets_launch(batch, z, z[:, 0], z)
    return {call.kernel: get_source(target, call) for call in launches}


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    for warp_count in map(int, sys.argv[2:] or (1, 8)):
        launch.LONG = 100 if warp_count == 1 else 0
        shapes = [(1, 1, 1, "zeros", "upper"), (32, 16, 16, "one negative", "lower")]
        others = [collect_sources(target, *shape) for shape in shapes]
        for kernel, source in collect_sources(target, 9, 2, 3).items():
            recompiles = any(other[kernel] != source for other in others)
            about = {"warps": source[0].num_warps, "recompiles": recompiles}
            print(json.dumps(compile_and_report(target, kernel, source) | about), flush=True)
