"""The steps of each stage of the job. A rehearsal has the same steps, on tiny cases."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.baselines import FORMS
from benchmarks.cases import CASES, HEADLINE, Case, Table
from benchmarks.gpu import steps
from benchmarks.gpu.workers import Step

TARGET = HEADLINE._replace(m=4096)
TINY = Case(n=9, d=3, m=1, g=20, layers=1)
TINY_TABLE = Table(n=29, d=1, m=1)
_OTHER_CASES = [case for case in CASES.values() if case != HEADLINE]

Plan = Iterator[tuple[str, Callable[..., Any], str]]  # a `Step`'s name, function and mode


def _plan_parity(rehearsal: bool) -> Plan:
    for n, d in [(29, 1)] if rehearsal else [(100, 3), (2100, 1)]:  # one warp, and eight
        yield f"gated n={n},d={d}", partial(steps.check_gated, n, d), "check"
    sizes = [(1, 1), (1100, 15), (100, 16), (37, 17), (100, 32), (37, 33), (100, 64), (37, 65)]
    cases = [TINY] if rehearsal else [Case(n, d, 5, 301, 3, 2) for n, d in sizes]
    for case, dtype in itertools.product(cases, (torch.float32, torch.float64)):
        yield f"{case.name} {dtype}", partial(steps.check_all_options, case, dtype), "check"


def _plan_headline(rehearsal: bool) -> Plan:
    methods = ["interpolated"] if rehearsal else ["interpolated", "interpolated-compiled"]
    for case in [TINY] if rehearsal else [TARGET, HEADLINE]:
        yield f"{case.name} triton", partial(steps.measure_lsa_ranks, case), "compile"
        for method in methods:
            yield f"{case.name} {method}", partial(steps.measure_baseline, case, method), "compile"


def _plan_estimator(rehearsal: bool) -> Plan:
    table = TINY_TABLE if rehearsal else Table(n=300, m=10_000)
    for device in ["cpu"] if rehearsal else ["cuda", "cpu"]:
        yield f"{table.name} {device}", partial(steps.measure_estimator, table, device), "compile"


def _plan_calls(rehearsal: bool) -> Plan:
    case = TINY if rehearsal else Case(m=1000, weights="shipped")
    table = TINY_TABLE if rehearsal else Table(n=300, m=1000)
    yield "lsa_sets", partial(steps.measure_lsa_sets, case), "compile"
    yield "gated_ranks", partial(steps.measure_gated_ranks, table), "compile"
    yield "gated_sets", partial(steps.measure_gated_sets, table), "compile"


def _plan_graph(rehearsal: bool) -> Plan:
    """Not in `parity`: capture needs PyTorch's memory cache, and the sanitizer needs it off."""
    if not rehearsal:
        yield "capture and replay", steps.measure_graph_replay, "exclusive"


def _plan_large(rehearsal: bool) -> Plan:
    case = TINY._replace(m=2) if rehearsal else TINY._replace(m=66_000, g=2**15)
    yield "past 2^31 elements", partial(steps.check_large_offsets, case), "exclusive"


def _plan_tensor_cores(rehearsal: bool) -> Plan:
    shapes = itertools.product((10, 29, 61), [(100, 4096), (1000, 512), (100_000, 64)])
    for case in [TINY] if rehearsal else [Case(n=n, d=d, m=m) for d, (n, m) in shapes]:
        changes = {
            "readout_function": "compute_readout_on_tensor_cores",
            "node_block": 4 if case.d < 32 else 1,
            "network_warps": 4,
            "count_function": "count_on_tensor_cores",
            "candidate_block": 128,
            "token_block": 16,
        }
        for label, fields in {"default": {}, "tensor cores": changes}.items():
            yield f"{case.name} {label}", partial(steps.measure_settings, case, fields), "compile"


def _plan_sweep(rehearsal: bool) -> Plan:
    names = "node_block", "network_warps", "candidate_block", "token_block"
    narrow = [(2, 1, 256, 2), (8, 4, 128, 4), (16, 8, 128, 8)]
    wide = [(1, 8, 32, 2), (1, 4, 64, 2)]
    plans = [(TARGET, narrow), (HEADLINE, narrow), *((Case(d=d, m=512), wide) for d in (32, 64))]
    for case, tiles in [(TINY, narrow[-1:])] if rehearsal else plans:
        for tile in tiles if rehearsal else [(), *tiles]:
            function = partial(steps.measure_settings, case, dict(zip(names, tile, strict=False)))
            yield f"{case.name} {tile or 'default'}", function, "compile"


def _plan_latency(rehearsal: bool) -> Plan:
    for case in [] if rehearsal else _OTHER_CASES:
        yield f"{case.name} triton", partial(steps.measure_lsa_ranks, case), "compile"
        function = partial(steps.measure_baseline, case, "interpolated")
        yield f"{case.name} interpolated", function, "exclusive"
    cases = [TINY] if rehearsal else [TARGET, HEADLINE, *_OTHER_CASES]
    for case, form in itertools.product(cases, FORMS):
        yield f"{case.name} {form}", partial(steps.measure_baseline, case, form), "exclusive"


def _plan_compiled(rehearsal: bool) -> Plan:
    pairs = [
        (TARGET, "gram"),
        (TARGET, "token"),
        *((case, "interpolated") for case in _OTHER_CASES),
    ]
    for case, form in [] if rehearsal else pairs:
        function = partial(steps.measure_baseline, case, f"{form}-compiled")
        yield f"{case.name} {form}-compiled", function, "compile"


STAGES = {
    "parity": _plan_parity,
    "headline": _plan_headline,
    "estimator": _plan_estimator,
    "calls": _plan_calls,
    "graph": _plan_graph,
    "large": _plan_large,
    "tensor-cores": _plan_tensor_cores,
    "sweep": _plan_sweep,
    "latency": _plan_latency,
    "compiled": _plan_compiled,
}
# Each phase compiles side by side and is then timed, so it does not wait for a later one.
PHASES = (
    ("headline", "parity"),  # `torch.compile` takes longest, so it starts first
    ("estimator", "calls", "graph", "large", "tensor-cores", "sweep"),
    ("latency",),
    ("compiled",),
)


def plan_steps(stages: list[str], rehearsal: bool) -> list[Step]:
    return [Step(stage, *fields) for stage in stages for fields in STAGES[stage](rehearsal)]
