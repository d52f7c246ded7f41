"""Run `nogil` Numba kernels on as many threads as PyTorch is set to use.

Numba's own `parallel=True` resets PyTorch's thread count, kills forked children or aborts under
concurrent callers, depending on its threading layer. A plain pool has none of these faults.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

Result = TypeVar("Result")

_WAKING_FLOPS = 1.6e7  # about what the caller gets done before another thread has started
_FLOPS_A_THREAD = 2e8  # with less work than this, another thread costs more than it saves


def run_in_threads(work: Callable[[int, int], Result], count: int, cost: float) -> list[Result]:
    """Call `work(start, stop)` on parts of range(count), where an item takes about `cost` FLOPs."""
    threads = min(torch.get_num_threads(), count, 1 + int(count * cost / _FLOPS_A_THREAD))
    if threads <= 1:
        return [work(0, count)]
    lead = min(round(_WAKING_FLOPS / cost), count - threads)
    bounds = [0, *(lead + (count - lead) * (part + 1) // threads for part in range(threads))]
    pool = _pool(os.getpid())
    others = [pool.submit(work, *bounds[part : part + 2]) for part in range(1, threads)]
    try:
        return [work(0, bounds[1]), *(other.result() for other in others)]
    finally:
        wait(others)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="icl-cp")
