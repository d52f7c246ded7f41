"""The GPU job's scheduling and its table, on made-up steps and records."""

import json
import time

from benchmarks.gpu import table
from benchmarks.gpu.stages import PHASES, STAGES, plan_steps
from benchmarks.gpu.workers import Limits, Step, run_steps

from .fake_steps import crash_process, raise_error, report_process, sleep_forever


def make_timing(stage, case, seconds, **fields):
    labels = {"stage": stage, "name": case, "status": "ok", "case": case}
    return labels | {"seconds": {"median": seconds}} | fields


def test_table_replaces_only_the_results_block(tmp_path):
    kernels = {"interpolation_kernel": 2e-6, "count_kernel": 3e-6}
    profile = {"profiled": True, "launches": 3, "synchronizations": 1, "kernel_seconds": kernels}
    steps = [
        make_timing("headline", "m=7", 1e-5, form="triton", **profile),
        make_timing("headline", "m=7", 9e-5, form="interpolated"),
        make_timing("headline", "m=7", 7e-5, form="interpolated"),
        make_timing("calls", "no profile", 2.0, profiled=True, kernel_seconds={}),
        make_timing("tensor-cores", "d=9", 1e-5, changes={}, **profile),
        {"stage": "tensor-cores", "name": "d=9 tensor cores", "status": "failed"},
    ]
    machine = {"gpu": "G", "cpu": "C", "commit": None, "versions": {"torch": "1", "triton": "2"}}
    results = {"rehearsal": False, "environment": machine, "steps": steps}
    path, page = tmp_path / "gpu.json", tmp_path / "gpu.md"
    path.write_text(json.dumps(results | {"speedups": table.compute_speedups(steps)}))
    page.write_text("before\n<!-- results -->\nstale\n<!-- /results -->\nafter\n")
    table.main([str(path), "--page", str(page)])
    lines = page.read_text(encoding="utf-8").splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert "stale" not in lines
    call = "| `lsa_ranks,m=7` | 10 µs | 5 µs | `count_kernel`, 3 µs | 3 | 1 |"
    assert f"{call} 7× interpolating PyTorch |" in lines
    assert "| `no profile` | 2 s | none | none | none | none |  |" in lines
    assert "| `d=9` | 2 µs | none | 3 µs | none |" in lines
    assert "Failed steps: d=9 tensor cores." in lines


def test_every_stage_is_in_one_phase_and_has_steps():
    assert sorted(name for phase in PHASES for name in phase) == sorted(STAGES)
    assert {step.stage for step in plan_steps(list(STAGES), rehearsal=False)} == set(STAGES)


def run_fake_steps(functions, limits):
    steps = [Step("stage", str(k), function, "check") for k, function in enumerate(functions)]
    return [record for _, record in run_steps(steps, "cpu", 1, limits)]


def test_step_after_a_crash_or_an_error_gets_a_new_process():
    functions = [crash_process, report_process, raise_error, report_process]
    crashed, first, raised, second = run_fake_steps(functions, Limits())
    assert crashed["status"] == "failed"
    assert raised == {"status": "failed", "error": "RuntimeError: illegal address"}
    assert first["status"] == second["status"] == "ok"
    assert first["process"] != second["process"]


def test_hung_steps_end_at_their_timeout_or_at_the_deadline():
    timed_out = run_fake_steps([sleep_forever] * 2, Limits(step_timeout=0.1))
    assert timed_out == [{"status": "failed", "error": "no result after 0.1 s"}] * 2
    late = run_fake_steps([sleep_forever] * 2, Limits(deadline=time.monotonic() + 0.1))
    assert late == [{"status": "out of time"}] * 2
