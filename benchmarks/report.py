"""Measure, then rewrite docs/performance.md: `python -m benchmarks.report [SECTION ...]`."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from icl_cp.progress import track

from . import baselines, classes, distributions, page, spectra, workloads
from .cases import (
    CASES,
    GATED_TABLES,
    HEADLINE,
    LINEAR_TABLES,
    LONG_TABLES,
    LSA_QUESTION_TABLES,
    QUESTION_TABLES,
    SET_CASES,
    SMOOTH_TABLES,
    Case,
    drawn_cases,
    make_inputs,
    selected,
)
from .methods import LSA_QUESTIONS, Skipped
from .processes import MEMORY_JOBS, extra_memory, first_calls, in_new_process
from .quality import QUALITY_JOBS, measure_quality
from .timing import AVX2, ROOT, environment, instruction_set, measure, sgemm_rate, threads

Record = dict[str, Any]

_THREAD_CASES = (HEADLINE, Case(m=640), Case(n=10_000), Case(d=32))
_TENFOLD = {"n": (1_000, 10_000, 100_000), "m": (64, 640, 6_400), "g": (1_024, 10_240, 102_400)}


def timed(
    build: Callable[..., workloads.Workload], *arguments: Any, seconds: float = 0.2
) -> Record:
    """Seconds for the whole case, or the reason why it is skipped."""
    try:
        call, scale, subset = build(*arguments)
    except Skipped as reason:
        return {"skipped": str(reason)}
    timing = measure(call, seconds=0, min_runs=1, warm_up=False)
    if timing.median < 1:  # a slower call is run once
        timing = measure(call, seconds=seconds, warm_up=False)
    return {**timing.scaled(scale)._asdict(), "subset": subset}


def kernel_row(case: Case, seconds: float = 0.2) -> Record:
    depth = make_inputs(case)[-1].shape[:2]
    flops = {
        form: case.m * case.g * baselines.flops_per_pair(form, case.n, case.d, *depth)
        for form in baselines.FORMS
    }
    times = {
        method: timed(workloads.kernel_workload, case, method, seconds=seconds)
        for method in workloads.KERNEL_METHODS
    }
    return {"case": case._asdict(), "flops": flops, "times": times}


def headline() -> Record:
    return {**kernel_row(HEADLINE, seconds=1.0), "sgemm": sgemm_rate()}


def kernel() -> Record:
    return {name: kernel_row(CASES[name]) for name in track(selected(CASES), "Kernel cases")}


def shapes() -> Record:
    """The kernel against the interpolating form on drawn shapes, for each instruction set."""
    results = {instruction_set(): shape_rows()}
    if instruction_set() == "AVX-512":
        results["AVX2"] = in_new_process(shape_rows, **AVX2)
    return results


def shape_rows() -> Record:
    methods = ("fused", "interpolated", "interpolated-compiled")
    return {
        case.name: {name: timed(workloads.kernel_workload, case, name) for name in methods}
        for case in (HEADLINE, *selected(drawn_cases()))
    }


def sets() -> Record:
    return {
        name: {k: timed(workloads.sets_workload, SET_CASES[name], k) for k in workloads.SET_METHODS}
        for name in selected(SET_CASES)
    }


def two_threads() -> Record:
    rows: Record = {case.name: {} for case in selected(_THREAD_CASES)}
    for case in selected(_THREAD_CASES):
        for count in (1, 2):
            with threads(count):
                rows[case.name][str(count)] = _fused(case, seconds=0.7)
    return rows


def latency() -> Record:
    return {"one_query": _fused(Case(m=1), seconds=0.5), **first_calls()}


def scaling() -> Record:
    return {
        field: {str(value): _fused(HEADLINE._replace(**{field: value})) for value in values}
        for field, values in selected(_TENFOLD.items())
    }


def memory() -> Record:
    return {job: extra_memory(job) for job in selected(MEMORY_JOBS)}


def other() -> Record:
    return {job: timed(workloads.other_workload, job) for job in workloads.OTHER_JOBS}


def estimators() -> Record:
    return _estimator_rows(LINEAR_TABLES, workloads.LINEAR_METHODS)


def smooth() -> Record:
    return _estimator_rows(SMOOTH_TABLES, workloads.SMOOTH_METHODS)


def gated() -> Record:
    return _estimator_rows((*GATED_TABLES, *LONG_TABLES), workloads.GATED_METHODS)


def questions() -> Record:
    return _estimator_rows(QUESTION_TABLES, workloads.QUESTION_METHODS)


def lsa_questions() -> Record:
    return {
        features: _estimator_rows(LSA_QUESTION_TABLES, methods)
        for features, methods in LSA_QUESTIONS.items()
    }


def quality() -> Record:
    return {job: measure_quality(job)._asdict() for job in selected(QUALITY_JOBS)}


def _fused(case: Case, seconds: float = 0.2) -> Record:
    return timed(workloads.kernel_workload, case, "fused", seconds=seconds)


def _estimator_rows(tables: tuple, methods: tuple[str, ...]) -> Record:
    return {
        table.name: {name: timed(workloads.estimator_workload, table, name) for name in methods}
        for table in track(selected(tables), "Estimators")
    }


SECTIONS = {
    "headline": headline,
    "shapes": shapes,
    "sets": sets,
    "threads": two_threads,
    "latency": latency,
    "gated": gated,
    "questions": questions,
    "estimators": estimators,
    "smooth": smooth,
    "lsa_questions": lsa_questions,
    "kernel": kernel,
    "scaling": scaling,
    "other": other,
    "memory": memory,
    "quality": quality,
    "distributions": distributions.measure,
    "spectra": spectra.measure,
    "classes": classes.measure,
}


def run_section(name: str) -> Record:
    with threads(1):
        try:
            results = SECTIONS[name]()
        except Skipped as reason:
            results = {"skipped": str(reason)}
    return {"environment": environment(), "results": results}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="where the page is")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; use saved results")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and PyTorch to AVX2")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.redraw:
        page.redraw(options.docs)
        return
    if options.avx2 and instruction_set() not in ("AVX2", "AVX-512"):
        parser.error("--avx2 needs a CPU that has AVX2")
    for name in options.sections or SECTIONS:
        start = time.perf_counter()
        section = in_new_process(run_section, name, **AVX2) if options.avx2 else run_section(name)
        page.save_section(options.docs, name, section)
        print(page.render_section(name, section), end="\n\n", flush=True)
        print(f"Saved {name} after {time.perf_counter() - start:.0f} s.\n", file=sys.stderr)


if __name__ == "__main__":
    main()
