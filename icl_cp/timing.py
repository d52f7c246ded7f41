"""The one timer, for the experiments and the benchmarks."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch


class Timing(NamedTuple):
    """Wall-clock seconds a call: the median and the quartiles of `runs` calls."""

    median: float
    lower: float
    upper: float
    runs: int

    def scaled(self, factor: float) -> "Timing":
        return Timing(self.median * factor, self.lower * factor, self.upper * factor, self.runs)


def measure(
    call: Callable[[], object],
    *,
    device: str | torch.device = "cpu",
    seconds: float = 0.3,
    min_runs: int = 3,
    warm_up: bool = True,
) -> Timing:
    """Repeat `call` for `seconds`, and at least `min_runs` times. Waits for `device` each time."""
    on_cuda = torch.device(device).type == "cuda"

    def run_once() -> float:
        if on_cuda:
            torch.cuda.synchronize(device)
        start = time.perf_counter()
        call()
        if on_cuda:
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    if warm_up:
        run_once()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < min_runs or time.perf_counter() < deadline:
        times.append(run_once())
    lower, median, upper = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    return Timing(median, lower, upper, len(times))
