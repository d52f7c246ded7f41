"""The job's checks and timings. Each takes a `Runner` last, and checks what it times."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.cases import HEADLINE, Case, Table, linear_task, make_inputs
from benchmarks.gpu.workers import Record, Runner
from benchmarks.methods import CONFIDENCE, estimator
from benchmarks.timing import threads
from benchmarks.workloads import kernel_workload
from icl_cp.conformal import max_rank
from icl_cp_kernels import Sets, gated_ranks, gated_sets, lsa_ranks, lsa_sets
from icl_cp_kernels.gated import Parameters, reference
from icl_cp_kernels.gated.heads import TIE
from icl_cp_kernels.parity import assert_parity
from icl_cp_kernels.problem import Problem, check_options, make_problem

END_TOLERANCE = 2e-3  # between two devices' ends, as a fraction of the width
_SAMPLE_TOKENS = 2**22  # positions × tokens that are held to the reference in a large result
_COMPARED_QUERIES = 16
_GATED_CANDIDATES = 64


def check_all_options(case: Case, dtype: torch.dtype, runner: Runner) -> Record:
    tensors = [t.to(dtype) for t in make_inputs(case, runner.device)]
    for readout, standardize in itertools.product(("probe", "token"), (False, True, "labels")):
        options = {"readout": readout, "standardize": standardize}
        assert_parity(lsa_ranks(*tensors, backend="triton", **options), *tensors, **options)
    return {}


def check_gated(n: int, d: int, runner: Runner) -> Record:
    """One query's ranks and set, against the reference. Positive labels allow every warp."""
    x, y = linear_task(n + 1, d, torch.Generator().manual_seed(0))
    x, y = x.to(runner.device, torch.float64), y[:n].to(runner.device, torch.float64).exp()
    z = y.max() * torch.linspace(-0.1, 1.1, 32).to(y) ** 3
    labels = torch.cat([y.expand(len(z), -1), z[:, None]], 1)
    training_scores, query_score = reference.scores(x, labels, Parameters()).split(n, 1)
    expected = 1 + (training_scores < query_score - TIE * (1 + query_score)).sum(1)
    rank = int(0.7 * (n + 1))
    if (gated_ranks(x[:n], y, x[n:], z, backend="triton")[0] != expected).any():
        raise AssertionError("the ranks are not the reference's")
    sets = gated_sets(x[:n], y, x[n:], [rank], backend="triton")
    inside = [((sets.lower <= label) & (label <= sets.upper)).any() for label in z.tolist()]
    if inside != (expected <= rank).tolist():
        raise AssertionError("the set is not the reference's")
    return {}


def check_large_offsets(case: Case, runner: Runner) -> Record:
    from icl_cp_kernels.gpu import launch

    x, y, x_query, z, *weights = make_inputs(case, runner.device)
    z = z.repeat(case.m, 1)  # so that input offsets are large too
    ranks = torch.full((1, case.m, case.g), -1, dtype=torch.int32, device=runner.device)
    launch.compute_ranks(_make_problem(case, (x, y, x_query, z, *weights)), out=ranks)
    if ranks.min() < 1:
        raise AssertionError("some ranks were not written")
    for rows in (slice(256), slice(-256, None)):
        _assert_sample_parity(case, ranks[0, rows], (x, y, x_query[rows], z[rows], *weights))
    return {"elements": ranks.numel()}


def measure_graph_replay(runner: Runner) -> Record:
    """Capture fails on any synchronisation, and misses work sent to another stream."""
    tensors = make_inputs(HEADLINE, runner.device)
    lsa_ranks(*tensors, standardize=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ranks = lsa_ranks(*tensors, standardize=True)
    tensors[1].neg_()
    graph.replay()
    assert_parity(ranks, *tensors, standardize=True, sample=2048)
    record = runner.measure_call(graph.replay)
    tensors[0][0, 0] = torch.nan
    graph.replay()
    if ranks.max() > 1:
        raise AssertionError("a replay on NaN dropped a candidate")
    return record


def measure_lsa_ranks(case: Case, runner: Runner) -> Record:
    tensors = make_inputs(case, runner.device)
    call = partial(lsa_ranks, *tensors, standardize=case.standardize, backend="triton")
    _assert_sample_parity(case, call(), tensors)
    return {"case": case.name, "form": "triton"} | runner.measure_call(call, profile=True)


def measure_settings(case: Case, changes: dict[str, Any], runner: Runner) -> Record:
    """The kernels with some fields of `Settings` changed. A string names a tensor-core function."""
    from benchmarks.gpu import tensor_cores
    from icl_cp_kernels.gpu import launch, settings

    fields = {
        name: getattr(tensor_cores, value) if isinstance(value, str) else value
        for name, value in changes.items()
    }
    changed = settings.get_device_settings(case.d, torch.float32)._replace(**fields)
    tensors = make_inputs(case, runner.device)
    call = partial(launch.compute_ranks, _make_problem(case, tensors), settings=changed)
    _assert_sample_parity(case, call()[0], tensors)
    return {"case": case.name, "changes": changes} | runner.measure_call(call, profile=True)


def measure_baseline(case: Case, method: str, runner: Runner) -> Record:
    workload = kernel_workload(case, method, runner.device)
    labels = {
        "case": case.name,
        "form": method.removesuffix("-compiled"),
        "subset": workload.subset,
    }
    return labels | runner.measure_call(workload.call, workload.scale)


def measure_lsa_sets(case: Case, runner: Runner) -> Record:
    x, y, x_query, _, *weights = (t.double() for t in make_inputs(case, runner.device))
    ranks = [max_rank(CONFIDENCE, case.n)]
    sample_inputs = x, y, x_query[:_COMPARED_QUERIES], *weights, ranks
    _assert_same_sets(
        lsa_sets(*sample_inputs, backend="triton"), lsa_sets(*sample_inputs, backend="reference")
    )
    call = partial(lsa_sets, x, y, x_query, *weights, ranks, backend="triton")
    return {"case": f"lsa_sets,{case.name}"} | runner.measure_call(call, profile=True)


def measure_gated_ranks(table: Table, runner: Runner) -> Record:
    x, y, x_query = _make_table(table, runner.device)
    z = torch.linspace(-4, 4, _GATED_CANDIDATES).to(y)
    sample_inputs = x, y, x_query[:_COMPARED_QUERIES], z
    expected = gated_ranks(*(tensor.cpu() for tensor in sample_inputs))
    if not torch.equal(gated_ranks(*sample_inputs, backend="triton").cpu(), expected):
        raise AssertionError("the ranks are not the CPU's")
    call = partial(gated_ranks, x, y, x_query, z, backend="triton")
    name = f"gated_ranks,{table.name},g={_GATED_CANDIDATES}"
    return {"case": name} | runner.measure_call(call, profile=True)


def measure_gated_sets(table: Table, runner: Runner) -> Record:
    x, y, x_query = _make_table(table, runner.device)
    ranks, sample_inputs = [max_rank(CONFIDENCE, table.n)], (x, y, x_query[:_COMPARED_QUERIES])
    expected = gated_sets(*(tensor.cpu() for tensor in sample_inputs), ranks)
    _assert_same_sets(gated_sets(*sample_inputs, ranks, backend="triton"), expected)
    call = partial(gated_sets, x, y, x_query, ranks, backend="triton")
    return {"case": f"gated_sets,{table.name}"} | runner.measure_call(call, profile=True)


def measure_estimator(table: Table, device: str, runner: Runner) -> Record:
    """The default estimator's fit and intervals, with one CPU thread on either device."""
    x, y, x_new = (tensor.numpy() for tensor in _make_table(table, "cpu"))
    predict_intervals = partial(estimator, "ICLConformalRegressor", x, y)
    on_gpu = device != "cpu"
    with threads(1):
        found = predict_intervals(x_new[:_COMPARED_QUERIES], device=device)
        expected = predict_intervals(x_new[:_COMPARED_QUERIES], device="cpu")
        if not np.all(np.abs(found - expected) <= END_TOLERANCE * np.diff(expected)):
            raise AssertionError(f"the intervals on {device} are not the CPU's")
        record = runner.measure_call(
            partial(predict_intervals, x_new, device=device), profile=on_gpu
        )
    return {"case": f"estimator,{table.name}", "form": "triton" if on_gpu else "cpu"} | record


def _make_problem(case: Case, tensors: tuple[Tensor, ...]) -> Problem:
    return make_problem(tensors, check_options("probe", case.standardize))


def _make_table(table: Table, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """float64 x, y and x_query."""
    rows = linear_task(table.n + table.m, table.d, torch.Generator().manual_seed(0))
    x, y = (values.to(device, torch.float64) for values in rows)
    return x[: table.n], y[: table.n], x[table.n :]


def _assert_sample_parity(case: Case, ranks: Tensor, tensors: tuple[Tensor, ...]) -> None:
    sample = min(2048, _SAMPLE_TOKENS // case.n)
    assert_parity(ranks, *tensors, standardize=case.standardize, sample=sample)


def _assert_same_sets(found: Sets, expected: Sets) -> None:
    np.testing.assert_array_equal(found.row, expected.row)
    tolerance = END_TOLERANCE * np.median(expected.upper - expected.lower)
    ends = [[sets.lower, sets.upper] for sets in (found, expected)]
    np.testing.assert_allclose(*ends, rtol=0, atol=tolerance)
