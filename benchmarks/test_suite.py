"""The pytest-benchmark suite: `pytest --benchmark-only`. Everything runs on one thread."""

import pytest

from . import workloads
from .cases import (
    CASES,
    GATED_TABLES,
    LINEAR_TABLES,
    LSA_QUESTION_TABLES,
    QUESTION_TABLES,
    SET_CASES,
    SMOOTH_TABLES,
    devices,
    selected,
)
from .methods import QUESTIONS, Skipped
from .processes import MEMORY_JOBS, extra_memory, first_calls
from .quality import QUALITY_JOBS, measure_quality
from .timing import measure, threads

CLOCK = workloads.ScaledClock()
pytestmark = pytest.mark.benchmark(timer=CLOCK)

ESTIMATOR_JOBS = [
    pytest.param(table, method, id=f"{table.name}-{method}")
    for tables, methods in (
        (LINEAR_TABLES, workloads.LINEAR_METHODS),
        (SMOOTH_TABLES, workloads.SMOOTH_METHODS),
        (GATED_TABLES, workloads.GATED_METHODS),
        (QUESTION_TABLES, QUESTIONS),
        (LSA_QUESTION_TABLES, workloads.LSA_QUESTION_METHODS),
    )
    for table in selected(tables)
    for method in methods
]


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with threads(1):
        yield


def or_skip(function, *arguments):
    try:
        return function(*arguments)
    except Skipped as reason:
        pytest.skip(str(reason))


def run_timed(benchmark, group, build, *arguments):
    call, CLOCK.scale, subset = or_skip(build, *arguments)
    benchmark.group = group
    if subset:
        benchmark.name += f" (from {subset})"
        benchmark.extra_info.update(subset=subset, scale=CLOCK.scale)
    # Three runs of a slow call, where a fast one is repeated for a fifth of a second.
    seconds = measure(call, seconds=0, min_runs=1, warm_up=False).median
    benchmark.pedantic(call, rounds=1 if seconds > 1 else max(3, int(0.2 / seconds)))


def run_once(benchmark, group, function, *arguments):
    """For figures that go in `extra_info`. The time shown is that of the whole measurement."""
    benchmark.group, CLOCK.scale = f"{group} (figures in extra_info)", 1.0
    return or_skip(benchmark.pedantic, function, arguments)


@pytest.mark.parametrize("method", workloads.KERNEL_METHODS)
@pytest.mark.parametrize("case", selected(CASES))
@pytest.mark.parametrize("device", devices())
def test_kernel(benchmark, device, case, method):
    group = f"kernel, {device}: {case}"
    run_timed(benchmark, group, workloads.kernel_workload, CASES[case], method, device)


@pytest.mark.parametrize("method", workloads.SET_METHODS)
@pytest.mark.parametrize("case", selected(SET_CASES))
@pytest.mark.parametrize("device", devices())
def test_sets(benchmark, device, case, method):
    group = f"sets, {device}: {case}"
    run_timed(benchmark, group, workloads.sets_workload, SET_CASES[case], method, device)


@pytest.mark.parametrize(("table", "method"), ESTIMATOR_JOBS)
def test_estimator(benchmark, table, method):
    run_timed(benchmark, f"estimators: {table.name}", workloads.estimator_workload, table, method)


@pytest.mark.parametrize("job", workloads.OTHER_JOBS)
@pytest.mark.parametrize("device", devices())
def test_ridge_and_training(benchmark, device, job):
    run_timed(benchmark, f"ridge and training, {device}", workloads.other_workload, job, device)


@pytest.mark.parametrize("device", devices())
def test_first_call(benchmark, device):
    benchmark.extra_info.update(run_once(benchmark, "first call", first_calls, device))


@pytest.mark.parametrize("job", selected(MEMORY_JOBS))
def test_memory(benchmark, job):
    benchmark.extra_info["extra_bytes"] = run_once(benchmark, "memory", extra_memory, job)


@pytest.mark.parametrize("method", selected(QUALITY_JOBS))
def test_intervals(benchmark, method):
    benchmark.extra_info.update(run_once(benchmark, "intervals", measure_quality, method)._asdict())
