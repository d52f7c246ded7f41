"""The faults that the interpreter hides, read from kernels compiled for real architectures."""

import json

import pytest

from .processes import OLDEST, needs_triton, run_python

# Bounded by the launch settings or the model, so they never make a large offset.
SMALL_ARGUMENTS = {"d", "size", "segment_stride", "layers", "heads"}
FLAGS = {"probe", "standardize_x", "standardize_y", "initialize_ranks", "report_nonfinite"}
# The only tiles without this spill repeat each float64 product in several warps.
SPILL_BYTES = {("interpolation_kernel", "torch.float64"): 32}


@needs_triton
# Each block width, with and without a border. All rows of the settings would take 3 minutes.
@pytest.mark.parametrize(
    ("version", "capability", "widths"), [("installed", 80, (15, 31)), (OLDEST, 90, (15, 16, 64))]
)
def test_launch_configurations_compile_cleanly(version, capability, widths):
    output = run_python("-m", "tests.gpu.compile_report", capability, *widths, version=version)
    reports = [json.loads(line) for line in output.splitlines()]
    assert {(report["kernel"], report["dtype"], report["d"]) for report in reports} == {
        (f"{kernel}_kernel", f"torch.float{bits}", d)
        for bits, extra in [(32, ()), (64, ("coefficients",))]
        for kernel in ("moments", "summary", "interpolation", "count", *extra)
        for d in widths
    }
    for report in reports:
        assert version != OLDEST or report["triton"] == OLDEST
        assert not report["tf32"], report
        assert report["shared"] <= 99 * 1024, report
        assert not report["recompiles"], report
        assert set(report["int32_arguments"]) <= SMALL_ARGUMENTS | FLAGS, report
        if report["d"] <= (32 if report["dtype"] == "torch.float32" else 15):
            allowed = SPILL_BYTES.get((report["kernel"], report["dtype"]), 0)
            assert report["stack"] <= allowed, report
        if report["kernel"] == "count_kernel":  # else the compiler has spread c over threads
            assert report["barriers"] == report["shared"] == 0, report
