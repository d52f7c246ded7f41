"""The timed calls, checked and ready to run. asv, pytest and the report all take them from here."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from icl_cp.conformal import max_rank
from icl_cp.ridge import refit_ranks
from icl_cp.training import TrainSettings, train
from icl_cp_kernels import lsa_ranks, lsa_sets
from icl_cp_kernels.parity import assert_parity

from . import baselines, interpolating
from .cases import HEADLINE, Case, Table, devices, linear_task, make_inputs, size
from .methods import CONFIDENCE, LSA_QUESTIONS, QUESTIONS, Skipped, get_method

KERNEL_METHODS = (
    "fused",
    *(form + mode for form in ("interpolated", *baselines.FORMS) for mode in ("", "-compiled")),
)
SET_METHODS = ("fused", "bisection")
LINEAR_METHODS = ("linear", "ridge", "split", "online-cp", "cv+ridge")
if "cuda" in devices():
    LINEAR_METHODS += ("linear-cuda",)
SMOOTH_METHODS = ("smooth", "cv+trees")
GATED_METHODS = ("gated", "cv+trees")
QUESTION_METHODS = ("gated", *QUESTIONS)
LSA_QUESTION_METHODS = (*LSA_QUESTIONS["linear"], *LSA_QUESTIONS["smooth"])
OTHER_JOBS = ("ridge-refit", "ridge-exact", "ridge-split", "pretraining-step")

_SUBSET_CHUNKS = 8
_SUBSET_SCORES = 2**27  # that the interpolating form compares in one timed call
_ATTENTION_ROWS = 2_000  # beyond this, one pair's attention matrix is far larger than any cache
_PARITY_FLOPS = 10**9
_ONLINE_CP_ROWS = 50
_TRAINING_STEPS = 20
_LABEL_OFFSET = 10  # positive labels far from 0 keep all the gated learner's warps at work


class Workload(NamedTuple):
    """`call`'s time, multiplied by `scale`, is the time of the whole case."""

    call: Callable[[], object]
    scale: float = 1.0
    subset: str = ""  # what `call` covers, if it is not the whole case


class ScaledClock:
    """A timer that runs `scale` times too fast, so that a subset is reported as the whole case."""

    scale = 1.0

    def __call__(self) -> float:
        return self.scale * time.perf_counter()


def kernel_workload(case: Case, method: str, device: str = "cpu") -> Workload:
    """The ranks of `case` by one of KERNEL_METHODS, after a check against the reference."""
    form, _, compiled = method.partition("-")
    if form == "attention" and case.n > _ATTENTION_ROWS:
        raise Skipped("the attention matrix is too large")
    if compiled and not _compiles(case, form):
        raise Skipped("ICL_CP_BENCHMARKS=full compiles this case too")
    x, y, x_query, z, *weights = make_inputs(case, device)
    m, g = _timed_part(case, form, x.device)
    tensors = (x, y, x_query[:m], z[:: case.g // g][:g], *weights)
    scale = case.m * case.g / (m * g)
    flops = baselines.flops_per_pair("token", case.n, case.d, *weights[0].shape[:2])
    sample = min(max(_PARITY_FLOPS // flops, 8), 32 if form in baselines.FORMS else 512)
    calls = _rank_calls(case, form, bool(compiled), tensors, whole=scale == 1)
    for call in calls:
        try:
            assert_parity(call(), *tensors, standardize=case.standardize, sample=sample)
            break
        except AssertionError:
            if call is calls[-1]:
                raise
    subset = "" if scale == 1 else f"{m} × {g}"
    return Workload(_waiting(call, device), scale, subset)


def _rank_calls(
    case: Case, form: str, compiled: bool, tensors: tuple[torch.Tensor, ...], whole: bool
) -> list[Callable[[], torch.Tensor]]:
    """Ways to run a form, fastest first. The first that is right is timed."""
    if form == "fused":
        options = {"standardize": case.standardize, "isotropic": case.isotropic}
        return [functools.partial(lsa_ranks, *tensors, **options)]
    options = {"standardize": case.standardize, "compiled": compiled}
    if form == "interpolated":
        call = functools.partial(interpolating.interpolated_ranks, *tensors, **options)
        return [functools.partial(call, nodes=k * interpolating.NODES) for k in (1, 2, 4)]
    if whole:
        return [functools.partial(baselines.baseline_ranks, form, *tensors, **options)]
    # Scaling up the work that all queries share would be unfair, so it is not timed.
    return [baselines.prepare_baseline(form, *tensors, **options)]


def sets_workload(case: Case, method: str, device: str = "cpu") -> Workload:
    """The 90% sets of `case` in float64 by one of SET_METHODS, after a check that they agree."""
    x, y, x_query, _, *weights = (t.double() for t in make_inputs(case, device))
    rank = max_rank(CONFIDENCE, case.n)

    def run(method: str, queries: torch.Tensor) -> Any:
        tensors = (x, y, queries, *weights)
        if method == "fused":
            return lsa_sets(*tensors, [rank], isotropic=case.isotropic)
        return interpolating.interpolated_intervals(*tensors, rank, isotropic=case.isotropic).cpu()

    sets, ends = run("fused", x_query[:16]), run("bisection", x_query[:16]).numpy()
    gaps = np.abs(ends[sets.row] - np.stack([sets.lower, sets.upper], -1)).max(-1)
    same_piece = gaps <= 1e-3 * (sets.upper - sets.lower)
    if len(np.unique(sets.row[same_piece])) < len(ends):
        raise AssertionError("bisection gives an interval that is no piece of the kernel's set")
    return Workload(functools.partial(run, method, x_query))


def estimator_workload(table: Table, method: str) -> Workload:
    """Fit, then `table.m` intervals."""
    fit_and_predict = get_method(method)
    x, y = linear_task(table.n + table.m, table.d, torch.Generator().manual_seed(0))
    x, y = x.double().numpy(), y.double().numpy() + _LABEL_OFFSET
    x, y, x_new = x[: table.n], y[: table.n], x[table.n :]
    answers = fit_and_predict(x[:200], y[:200], x_new[:4])  # also loads and compiles
    ordered = method.endswith(QUESTIONS) or np.all(answers[:, 0] < answers[:, 1])
    if len(answers) != 4 or not ordered or not np.isfinite(answers).all():
        raise AssertionError(f"{method} gave {answers} for four rows")
    # online-cp takes one row at a time, so its cost is in proportion to the rows.
    slow = method == "online-cp" and table.n * table.d > 5_000 and size() != "full"
    m = min(_ONLINE_CP_ROWS, table.m) if slow else table.m
    call = functools.partial(fit_and_predict, x, y, x_new[:m])
    return Workload(call, table.m / m, f"{m} rows" if m < table.m else "")


def other_workload(job: str, device: str = "cpu") -> Workload:
    """One of OTHER_JOBS, at the headline case's shape."""
    n, d, m, _, layers, *_ = HEADLINE
    if job == "ridge-refit":
        x, y, x_query, z, *_ = make_inputs(HEADLINE, device)
        baselines.keep_freed_memory()
        part = m if size() == "full" else 4
        call = functools.partial(refit_ranks, x, y, x_query[:part], z, 1.0)
        subset = f"{part} × {len(z)}" if part < m else ""
        workload = Workload(_waiting(call, device), m / part, subset)
    elif job == "pretraining-step":
        settings = TrainSettings(n=n, d=d, layers=layers, steps=_TRAINING_STEPS)
        call = functools.partial(train, settings, device=device, progress=False)
        workload = Workload(call, 1 / _TRAINING_STEPS)
    elif device != "cpu":
        raise Skipped(f"{job} runs on the CPU only")
    else:
        method = {"ridge-exact": "ridge", "ridge-split": "split"}[job]
        workload = estimator_workload(Table(n, d, m), method)
    workload.call()
    return workload


def _compiles(case: Case, form: str) -> bool:
    """The interpolating form compiles once for many shapes, and the others for each shape."""
    usual = form == "interpolated" or (case == HEADLINE and form != "attention")
    return size() == "full" or (size() == "default" and usual)


def _timed_part(case: Case, form: str, device: torch.device) -> tuple[int, int]:
    """Queries and candidates to time. A baseline's time is in proportion to its whole chunks."""
    whole = case == HEADLINE and form != "attention" and size() != "smoke"
    if form == "fused" or whole:
        return case.m, case.g
    if form == "interpolated":
        enough = max(16, _SUBSET_SCORES // (case.n * case.g)) if size() != "full" else case.m
        return min(case.m, enough), case.g
    chunks = _SUBSET_CHUNKS * (8 if size() == "full" else 1)
    pairs = baselines.chunk_pairs(form, case.n, case.d, device)
    if pairs < case.g:
        return min(case.m, max(1, chunks * pairs // case.g)), min(case.g, chunks * pairs)
    return min(case.m, chunks * (pairs // case.g)), case.g


def _waiting(call: Callable[[], object], device: str) -> Callable[[], object]:
    """asv's and pytest's timers do not wait for a GPU by themselves."""

    def call_and_wait() -> None:
        call()
        torch.cuda.synchronize(device)

    return call if device == "cpu" else call_and_wait
