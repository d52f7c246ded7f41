"""The asv suite. Everything runs on one thread."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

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
from .methods import QUESTIONS
from .processes import MEMORY_JOBS, extra_memory, first_calls
from .quality import QUALITY_JOBS, Quality, measure_quality
from .timing import threads

timeout = 600
_TABLES = {table.name: table for table in (*LINEAR_TABLES, *SMOOTH_TABLES, *GATED_TABLES)}


@functools.cache
def _one_thread() -> contextlib.ExitStack:
    """Never left: each benchmark has its own process."""
    stack = contextlib.ExitStack()
    stack.enter_context(threads(1))
    return stack


def setup(*_: Any) -> None:
    _one_thread()


@functools.cache  # asv sets up again before every sample
def _build_once(build: Callable[..., workloads.Workload], *arguments: Any) -> workloads.Workload:
    return build(*arguments)


class _Timed:
    number, rounds, repeat, warmup_time = 1, 1, (3, 200, 0.4), 0

    def __init__(self) -> None:
        self.timer = workloads.ScaledClock()

    def prepare(self, build: Callable[..., workloads.Workload], *arguments: Any) -> None:
        self.call, self.timer.scale, _ = _build_once(build, *arguments)


class Kernel(_Timed):
    params = (selected(CASES), list(workloads.KERNEL_METHODS), devices())
    param_names = ("case", "method", "device")

    def setup(self, case: str, method: str, device: str) -> None:
        self.prepare(workloads.kernel_workload, CASES[case], method, device)

    def time_ranks(self, *_: str) -> None:
        self.call()


class Sets(_Timed):
    params = (selected(SET_CASES), list(workloads.SET_METHODS), devices())
    param_names = ("case", "method", "device")

    def setup(self, case: str, method: str, device: str) -> None:
        self.prepare(workloads.sets_workload, SET_CASES[case], method, device)

    def time_sets(self, *_: str) -> None:
        self.call()


class LinearEstimators(_Timed):
    params = ([table.name for table in selected(LINEAR_TABLES)], list(workloads.LINEAR_METHODS))
    param_names = ("table", "method")

    def setup(self, table: str, method: str) -> None:
        self.prepare(workloads.estimator_workload, _TABLES[table], method)

    def time_fit_and_intervals(self, *_: str) -> None:
        self.call()


class SmoothEstimators(LinearEstimators):
    params = ([table.name for table in selected(SMOOTH_TABLES)], list(workloads.SMOOTH_METHODS))


class GatedEstimators(LinearEstimators):
    params = ([table.name for table in selected(GATED_TABLES)], list(workloads.GATED_METHODS))


class Questions(LinearEstimators):
    params = ([table.name for table in selected(QUESTION_TABLES)], list(QUESTIONS))


class LSAQuestions(LinearEstimators):
    params = (
        [table.name for table in selected(LSA_QUESTION_TABLES)],
        list(workloads.LSA_QUESTION_METHODS),
    )


class RidgeAndTraining(_Timed):
    params = (list(workloads.OTHER_JOBS), devices())
    param_names = ("job", "device")

    def setup(self, job: str, device: str) -> None:
        self.prepare(workloads.other_workload, job, device)

    def time_job(self, *_: str) -> None:
        self.call()


class FirstCall:
    params = (["ever", "later"], devices())
    param_names = ("process", "device")
    unit = "seconds"

    def setup_cache(self) -> dict[str, Any]:
        return {device: first_calls(device) for device in devices()}

    def track_first_call(self, results: dict[str, Any], process: str, device: str) -> float:
        return sum(results[device][process].values())


class Memory:
    params = (selected(MEMORY_JOBS),)
    param_names = ("job",)
    unit = "bytes"

    def setup(self, job: str) -> None:
        self.extra = extra_memory(job)

    def track_beyond_inputs_and_output(self, _: str) -> float:
        return self.extra


class Intervals:
    params = (selected(QUALITY_JOBS), ["mean", "standard error"])
    param_names = ("method", "statistic")

    def setup_cache(self) -> dict[str, Quality]:
        _one_thread()
        return {method: measure_quality(method) for method in selected(QUALITY_JOBS)}

    def track_coverage(self, results: dict[str, Quality], method: str, statistic: str) -> float:
        return _figure(results[method], "coverage", statistic)

    def track_width(self, results: dict[str, Quality], method: str, statistic: str) -> float:
        return _figure(results[method], "width", statistic)

    def track_overlap(self, results: dict[str, Quality], method: str, statistic: str) -> float:
        return _figure(results[method], "overlap", statistic)

    track_coverage.unit = track_overlap.unit = "share"
    track_width.unit = "label units"


def _figure(quality: Quality, name: str, statistic: str) -> float:
    return getattr(quality, name if statistic == "mean" else f"{name}_error")
