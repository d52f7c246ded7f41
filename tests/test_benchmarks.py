"""The benchmarks measure the right thing, and both suites and both commands run."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks import (
    baselines,
    distributions,
    interpolating,
    page,
    quality,
    report,
    widths,
    workloads,
)
from benchmarks.cases import CASES, Case, Table, drawn_cases, make_inputs, size
from benchmarks.methods import Skipped
from benchmarks.processes import in_new_process
from benchmarks.public_tables import Draw
from benchmarks.timing import AVX2, ROOT, instruction_set
from icl_cp import timing
from icl_cp_kernels.parity import assert_parity


@pytest.fixture(autouse=True)
def _smoke(monkeypatch):
    monkeypatch.setenv("ICL_CP_BENCHMARKS", "smoke")


@pytest.mark.parametrize("form", ["interpolated", *baselines.FORMS])
@pytest.mark.parametrize(
    "case",
    [
        Case(n=20, d=3, m=3, g=50, heads=2),
        Case(n=10, d=1, m=7, g=9, layers=1),
        Case(n=20, d=3, m=2, g=40, weights="shipped"),
        Case(n=20, d=3, m=2, g=40, weights="untrained"),
    ],
    ids=lambda case: case.name,
)
def test_baselines_match_the_reference_across_ragged_chunks(monkeypatch, case, form):
    monkeypatch.setitem(baselines.CHUNK_ELEMENTS, "cpu", 2**10)
    tensors = make_inputs(case)
    if form == "interpolated":
        ranks = interpolating.interpolated_ranks(*tensors, standardize=case.standardize, nodes=32)
    else:
        ranks = baselines.baseline_ranks(form, *tensors, standardize=case.standardize)
    assert ranks.unique().numel() > 2
    assert_parity(ranks, *tensors, standardize=case.standardize)


@pytest.mark.parametrize("case", [Case(n=300, m=3, g=50), Case(d=20, m=2, weights="shipped")])
def test_compiled_count_matches_the_reference_when_run_eagerly(monkeypatch, case):
    """Compiling takes too long for the tests. Each benchmark checks the compiled count itself."""
    monkeypatch.setattr(interpolating, "_compiled_count", lambda: interpolating._count_below)
    tensors, options = make_inputs(case), {"standardize": case.standardize}
    ranks = interpolating.interpolated_ranks(*tensors, compiled=True, **options)
    assert_parity(ranks, *tensors, sample=300, **options)


@pytest.mark.parametrize("weights", ["shipped", "descent"])
def test_sets_are_timed_only_if_both_methods_agree(monkeypatch, weights):
    case = Case(n=40, d=3, m=5, weights=weights)
    assert workloads.sets_workload(case, "bisection").call().shape == (5, 2)
    monkeypatch.setattr(interpolating, "_RESOLUTION", 0.1)
    with pytest.raises(AssertionError, match="no piece of the kernel's set"):
        workloads.sets_workload(case, "fused")


def test_drawn_shapes_span_their_ranges():
    n, d, _, g, *_ = zip(*drawn_cases(), strict=True)
    assert 30 <= min(n) < 45 < 6_900 < max(n) <= 10_000
    assert (min(d), max(d) in range(27, 33), min(g) >= 512) == (3, True, True)


@pytest.mark.skipif(instruction_set() != "AVX-512", reason="needs a wider set to hold back")
def test_a_new_process_can_be_held_to_avx2():
    assert in_new_process(instruction_set, **AVX2) == "AVX2"


@pytest.mark.parametrize("form", baselines.FORMS)
def test_flop_counts_match_pytorchs_counter(form):
    from torch.utils.flop_counter import FlopCounterMode

    case = Case(m=1, g=8, heads=2)
    call = baselines.prepare_baseline(form, *make_inputs(case), standardize=False, compiled=False)
    with FlopCounterMode(display=False) as counter:
        call()
    expected = baselines.flops_per_pair(form, case.n, case.d, case.layers, case.heads)
    assert counter.get_total_flops() == case.g * expected


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    def all_ones(x, y, x_query, z, *_, **__):
        return torch.ones(len(x_query), len(z), dtype=torch.int32)

    monkeypatch.setattr(workloads, "lsa_ranks", all_ones)
    with pytest.raises(AssertionError, match="outside the reference"):
        workloads.kernel_workload(Case(m=2), "fused")


@pytest.mark.parametrize("name", ["headline", "n=100000", "n=37,d=7,g=600,layers=3,heads=3"])
def test_a_subset_is_scaled_to_the_whole_case(name):
    call, scale, subset = workloads.kernel_workload(CASES[name], "gram")
    ranks = call()
    assert subset == "{} × {}".format(*ranks.shape)
    assert ranks.numel() * scale == pytest.approx(CASES[name].m * CASES[name].g)


def test_skips_say_why(monkeypatch):
    with pytest.raises(Skipped, match="too large"):
        workloads.kernel_workload(Case(n=10_000), "attention")
    monkeypatch.setitem(sys.modules, "mapie", None)
    with pytest.raises(Skipped, match="needs mapie"):
        workloads.estimator_workload(Table(), "cv+ridge")


def test_an_unknown_size_is_refused(monkeypatch):
    monkeypatch.setenv("ICL_CP_BENCHMARKS", "all")
    with pytest.raises(ValueError, match="smoke, default or full"):
        size()


def test_the_timer_gives_quartiles_without_the_warm_up(monkeypatch):
    now, costs = [0.0], iter([100, 5, 1, 4, 2, 3])

    def call():
        now[0] += next(costs)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    assert timing.measure(call, seconds=14, min_runs=2) == (3, 2, 4, 5)


def test_low_coverage_fails():
    quality.check_coverage(440, 500)
    with pytest.raises(AssertionError, match="binomial bound"):
        quality.check_coverage(420, 500)


def test_the_report_redoes_only_the_named_sections(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "instruction_set", lambda: "AVX2")  # or it would compile for that
    shutil.copy(ROOT / "docs" / page.PAGE, tmp_path)
    report.main(["kernel", "shapes", "sets", "estimators", "quality", "--docs", str(tmp_path)])
    first = json.loads((tmp_path / page.RESULTS).read_text())
    report.main(["other", "--docs", str(tmp_path)])
    second = json.loads((tmp_path / page.RESULTS).read_text())
    assert second == first | {"other": second["other"]}
    text = (tmp_path / page.PAGE).read_text()
    assert all(page.render_section(name, section) in text for name, section in second.items())
    assert "## The LSA kernel against PyTorch" in text
    assert (tmp_path / page.FIGURES / "performance-kernel.png").exists()
    report.main(["--redraw", "--docs", str(tmp_path)])
    assert (tmp_path / page.PAGE).read_text() == text


def test_widths_on_a_folder(tmp_path):
    pytest.importorskip("mapie"), pytest.importorskip("crepes")
    x = np.random.default_rng(0).normal(size=(60, 3))
    pd.DataFrame(x @ np.triu(np.ones((3, 3)))).to_csv(tmp_path / "sums.csv", index=False)
    folders = ["--cache", str(tmp_path / "cache"), "--docs", str(tmp_path / "docs")]
    widths.main([str(tmp_path), "--draws", "1", *folders])
    saved = (tmp_path / "docs" / page.RESULTS).read_text()
    sizes = json.loads(saved)["widths"]["results"]
    assert list(sizes) == ["29"]  # the table is too short for the others
    # The noise has variance 1, so a 90% interval is about 3.3 wide.
    assert all(2 < row["width"] < 8 for row in sizes["29"]["sums"].values())
    assert str(tmp_path) not in saved
    assert "| Jackknife+ | 1.000 | 1.000 |" in (tmp_path / "docs" / page.PAGE).read_text()


def test_the_measures_of_intervals_by_hand():
    draw = Draw(None, np.array([0.0, 10]), None, np.array([1.0, 5, 9, 9, 2]))
    ends = np.array([[0, 2], [6, 7], [-1, np.inf], [3, 8], [2, 2]])
    row = widths.measure_table([draw], {"only": lambda _: (np.array([1.0, 5, 9, 7, 2]), ends)})
    assert row["only"] == pytest.approx(
        {"score": (39 + 40) / 5, "width": 39 / 5, "median width": 2, "rmse": (4 / 5) ** 0.5}
        | {"coverage": 0.6, "top fifth": 1, "infinite": 1, "empty": 1, "negative": 1},
        rel=1e-4,
    )


def test_the_crps_of_a_uniform_distribution():
    draw = Draw(None, np.array([0.0, 1]), None, np.array([0.0, 0.5]))
    z = distributions.thresholds(draw)
    assert distributions.crps(z.clip(0, 1), z, draw.y_new) == pytest.approx([1 / 3, 1 / 12], 1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,x\n", "only numbers"),
        ("a,b\n1,\n", "finite number"),
        ("a,b\n1,2\n", "no table of 59 rows"),
    ],
)
def test_widths_refuses_a_bad_table(tmp_path, capsys, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(SystemExit):
        widths.main([str(tmp_path)])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "pytest --benchmark-only benchmarks -p no:cacheprovider -k 'not first_call'",
        "asv run --python=same --quick --show-stderr --bench '^(?!.*FirstCall)'",
    ],
    ids=["pytest", "asv"],
)
def test_a_suite_runs(tmp_path, command):
    """FirstCall is left out: it compiles the kernel again from nothing."""
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)],
        cwd=ROOT,
        env=os.environ | {"HOME": str(tmp_path)},  # asv keeps a file about the machine there
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fused" in done.stdout
