"""Runs kernel_checks.py, and tests what needs no kernel launch."""

import json

import pytest
import torch

from benchmarks.gpu import table
from icl_cp_kernels import lsa_ranks
from icl_cp_kernels.problem import Problem

from .inputs import random_inputs
from .processes import OLDEST, each_version, needs_triton, run_python

pytestmark = needs_triton
CHECKS = ("-m", "pytest", "-q", "tests/gpu/kernel_checks.py")


@each_version
def test_kernel_under_the_interpreter(version):
    # The older version differs in its language, and these few run every line of device code.
    subset = ("-m", "oldest_triton") if version == OLDEST else ()
    run_python(*CHECKS, *subset, version=version, interpret=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_kernel_on_the_device():
    run_python(*CHECKS)


def test_gpu_job_rehearsal(tmp_path):
    stages = [
        "parity",
        "headline",
        "estimator",
        "calls",
        "large",
        "tensor-cores",
        "sweep",
        "latency",
    ]
    output = tmp_path / "gpu.json"
    options = "--rehearse", "--workers", 1, "--output", output
    run_python("benchmarks/gpu_job.py", *options, "--stages", *stages)
    results = json.loads(output.read_text())
    assert results["rehearsal"]
    assert {step["stage"] for step in results["steps"]} == set(stages)
    assert {step["status"] for step in results["steps"]} == {"ok"}
    with pytest.raises(SystemExit):  # no figure of the interpreter may reach the docs
        table.main([str(output), "--page", str(tmp_path / "gpu.md")])
    assert [set(forms) for forms in results["speedups"].values()] == [
        {"interpolated", "token", "gram"}
    ]


def test_says_why_it_cannot_run():
    from icl_cp_kernels import gpu

    with pytest.raises(ValueError, match=r"CUDA device.*meta.*TRITON_INTERPRET"):
        gpu.check_device(torch.device("meta"))
    if not gpu.INTERPRETED:
        with pytest.raises(ValueError, match="on cpu"):
            lsa_ranks(*random_inputs(), backend="triton")


@pytest.mark.parametrize("standardize", [False, True])
def test_host_code_reads_no_value(standardize):
    """Reading one would synchronise, and raises on the meta device."""
    from icl_cp_kernels.gpu import launch, settings, wide

    shapes = [(2, 9, 3), (2, 9), (2, 4, 3), (2, 4, 50), (2, 1, 4, 4), (2, 1, 4, 4)]
    tensors = [torch.empty(shape, device="meta") for shape in shapes]
    problem = Problem(*tensors, True, standardize, standardize)
    launches = launch.plan_rank_launches(wide.ranks(problem), problem, settings.TABLE[0])
    assert [call.grid[0] for call in launches] == [3, 8, 8]
    assert wide.coefficients(problem).shape == (2, 4, 50, 4)
