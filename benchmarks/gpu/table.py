"""Turn the job's JSON file into the tables of docs/gpu.md.

Usage: python -m benchmarks.gpu.table [RESULTS] [--page FILE]
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.page import replace_block
from benchmarks.tables import format_ratio, format_seconds, format_table
from benchmarks.timing import ROOT

Record = dict[str, Any]

DEFAULT_RESULTS = ROOT / "benchmarks" / "results" / "gpu.json"
_CALL_STAGES = ("headline", "calls", "estimator")
_BASELINE_LABELS = {"interpolated": "interpolating PyTorch", "cpu": "one CPU thread"}


def compute_speedups(steps: list[Record]) -> dict[str, dict[str, float]]:
    """For each case, the fastest measured time of each other form over the Triton kernels' time."""
    best: dict[str, dict[str, float]] = {}
    for step in steps:
        if "form" in step:
            times = best.setdefault(step["case"], {})
            space = "token" if step["form"] == "attention" else step["form"]
            times[space] = min(times.get(space, float("inf")), step["seconds"]["median"])
    return {
        case: {space: times[space] / times["triton"] for space in times if space != "triton"}
        for case, times in best.items()
        if "triton" in times
    }


def render_results(results: Record) -> str:
    """Markdown for the profiled calls and the tensor cores, with the machine and any failures."""
    steps, machine = results["steps"], results["environment"]
    calls = [step for step in steps if step.get("profiled") and step["stage"] in _CALL_STAGES]
    profiled = [step for step in steps if step.get("kernel_seconds")]
    tensor_core_steps = [step for step in profiled if step["stage"] == "tensor-cores"]
    blocks = [_render_calls(calls, results["speedups"])]
    if tensor_core_steps:
        blocks.append(_render_tensor_cores(tensor_core_steps))
    if failures := [step["name"] for step in steps if step["status"] == "failed"]:
        blocks.append(f"Failed steps: {'; '.join(failures)}.")
    if unfinished := {step["stage"] for step in steps if step["status"] == "out of time"}:
        blocks.append(f"Stages cut short by the time limit: {', '.join(sorted(unfinished))}.")
    versions = ", ".join(f"{name} {machine['versions'][name]}" for name in ("torch", "triton"))
    commit = f", commit {machine['commit']}" if machine["commit"] else ""
    blocks.append(f"<sub>{machine['gpu']}, {machine['cpu']}, {versions}{commit}.</sub>")
    return "\n\n".join(blocks)


def _render_calls(steps: list[Record], speedups: dict[str, dict[str, float]]) -> str:
    header = "Call", "Wall time", "Device time", "Longest kernel", "Launches", "Syncs", "Speed-up"
    rows = []
    for step in steps:
        name = f"lsa_ranks,{step['case']}" if step["stage"] == "headline" else step["case"]
        gains = [
            f"{format_ratio(gain, 1)} {_BASELINE_LABELS[form]}"
            for form, gain in speedups.get(step["case"], {}).items()
            if form in _BASELINE_LABELS
        ]
        wall_time = format_seconds(step["seconds"]["median"])
        rows.append((f"`{name}`", wall_time, *_format_profile(step), ", ".join(gains)))
    return format_table(header, rows)


def _format_profile(step: Record) -> tuple[object, ...]:
    """Four cells. The profiler may have failed, or have seen no kernel."""
    if not (kernel_seconds := step.get("kernel_seconds")):
        return ("none",) * 4
    longest = max(kernel_seconds, key=kernel_seconds.get)
    return (
        format_seconds(sum(kernel_seconds.values())),
        f"`{longest}`, {format_seconds(kernel_seconds[longest])}",
        step["launches"],
        step["synchronizations"],
    )


def _render_tensor_cores(steps: list[Record]) -> str:
    """The device time of the network and of the count, without and with tensor cores."""
    header = "Case", "Network", "On tensor cores", "Count", "On tensor cores"
    times = {(step["case"], bool(step["changes"])): step["kernel_seconds"] for step in steps}
    rows = []
    for case in dict.fromkeys(step["case"] for step in steps):
        cells = [
            format_seconds(times[case, changed][kernel]) if (case, changed) in times else "none"
            for kernel in ("interpolation_kernel", "count_kernel")
            for changed in (False, True)
        ]
        rows.append((f"`{case}`", *cells))
    return format_table(header, rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=DEFAULT_RESULTS)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "gpu.md")
    arguments = parser.parse_args(argv)
    if not arguments.results.is_file():
        parser.error(f"{arguments.results} does not exist: benchmarks/gpu_job.py writes it")
    results = json.loads(arguments.results.read_text(encoding="utf-8"))
    if results["rehearsal"]:
        parser.error(f"{arguments.results} is from a rehearsal, and has no figures of a GPU")
    replace_block(arguments.page, "results", render_results(results))


if __name__ == "__main__":
    main()
