"""Runs triton_checks.py, compiles the kernel, and tests what needs no launch."""

import json

import pytest
import torch

from icl_cp_kernels import gated_ranks, gated_sets
from icl_cp_kernels.gated import Parameters, heads
from icl_cp_kernels.gated.batch import Batch
from icl_cp_kernels.gated.fit import Fit
from icl_cp_kernels.gated.labels import Labels, warp_labels
from icl_cp_kernels.gated.predictive import first_grid, predict

from ..gpu.processes import OLDEST, each_version, needs_triton, run_python
from .tables import table

pytestmark = needs_triton
CHECKS = ("-m", "pytest", "-q", "tests/gated/triton_checks.py")


@each_version
def test_kernel_under_the_interpreter(version):
    # The older version differs in its language, and these few run every line of device code.
    subset = ("-m", "oldest_triton") if version == OLDEST else ()
    run_python(*CHECKS, *subset, version=version, interpret=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_kernel_on_the_device():
    run_python(*CHECKS)


@pytest.mark.parametrize(
    ("version", "capability", "warps"), [("installed", 80, 8), (OLDEST, 90, 1)]
)
def test_both_launch_configurations_compile_cleanly(version, capability, warps):
    output = run_python("-m", "tests.gated.triton_report", capability, warps, version=version)
    reports = [json.loads(line) for line in output.splitlines()]
    assert [(report["kernel"], report["warps"]) for report in reports] == [
        ("counts_kernel", warps),
        ("sets_kernel", warps),
    ]
    for report in reports:
        assert version != OLDEST or report["triton"] == OLDEST
        assert report["stack"] <= (0 if report["kernel"] == "counts_kernel" else 128), report
        assert report["shared"] <= 8 * 1024, report
        assert not report["recompiles"], report
        search_sizes = {"level_count", "grid_size"} if report["kernel"] == "sets_kernel" else set()
        assert set(report["int32_arguments"]) == {"n", "heads", "rank"} | search_sizes


@pytest.mark.parametrize(
    ("backend", "message"),
    [("triton", "CUDA device.*on cpu"), ("reference", "must be 'auto', 'cpu' or 'triton'")],
)
def test_says_why_it_cannot_run(backend, message):
    x, y = table(6, 2, "signed")
    for function in (gated_ranks, gated_sets):
        with pytest.raises(ValueError, match=message):
            function(x, y, x, [1] if function is gated_sets else y, backend=backend)


@pytest.mark.parametrize("exact_tokens", [5, 500], ids=["long", "short"])
def test_from_the_fit_to_the_launch_no_value_is_read(monkeypatch, exact_tokens):
    """Reading one raises on the meta device, and so does meeting a tensor on the CPU."""
    from icl_cp_kernels.gated.gpu.launch import plan_sets_launch

    monkeypatch.setattr(heads, "EXACT_TOKENS", exact_tokens)
    on_cpu = warp_labels(table(9, 3, "skewed")[1])
    labels = Labels(*(field.to("meta") if torch.is_tensor(field) else field for field in on_cpu))
    columns = heads.columns_with_heads(10, 3)
    fit = Fit(labels.logs.new_empty(2, 2, 9, 3), labels.warped, Parameters(), columns)
    bias = heads.log_prior(10, 3, Parameters(), labels.logs) - fit.log_det[:, None]
    border, slots = fit.border(bias.new_empty(2, 2, 4, 3)), torch.arange(7, device="meta")
    batch = Batch(slots, fit, border, bias, labels, 0, None)
    grid = first_grid(predict(batch), batch)
    arguments = plan_sets_launch(batch, grid, grid[:, 0], grid[:, :2]).arguments
    values = [*arguments.values(), *arguments["arrays"]]
    assert all(value.is_meta for value in values if torch.is_tensor(value))
