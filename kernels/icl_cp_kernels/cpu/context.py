"""The context, prepared once, and the affine map that a query then applies to all N tokens.

Token i enters the network as (t_i + offset) / deviation, row by row, where t_i is its stored value
and t_N is the query's. A query changes only `offset` and `deviation`, never the stored tokens.
"""

from typing import Any, NamedTuple

import numpy as np

from ..problem import ArrayProblem
from ..threads import run_in_threads
from .lanes import WIDTH, device, kernel, padded, sqrt
from .matrices import Array, multiply_transposed

# Standardised tokens stop changing long before a query is this many deviations out, and its
# square still fits in float32.
FAR = 1e15
# In a constant row any difference at all standardises to the same tokens as a far one.
_CONSTANT_GAIN = 1e300
_SCATTER_ROWS = 128  # tokens summed in the working type, before that sum joins one in float64
ORIGIN, MEAN, GAIN, SQUARES = range(4)


class Context(NamedTuple):
    tokens: Array  # [tasks, n, d+2]: t_i, then 1
    queries: Array  # [tasks·m, d]: query r belongs to task r // m
    stats: Array  # float64 [tasks, 4, d+1]: for a centred row, what `centre` reads, and Σ t_i²
    scatter: Array  # float64 [tasks, d+1, d+2]: Σ t_i (t_i, 1)ᵀ, if the network needs it
    m: int
    raw_rows: int  # the later rows are standardised, and so are stored centred
    probe: bool


def make_context(problem: ArrayProblem, dtype: Any, needs_scatter: bool) -> Context:
    x, y, x_query = [np.ascontiguousarray(array, dtype) for array in problem[:3]]
    (tasks, n, d), m = x.shape, x_query.shape[1]
    memory = np.empty(tasks * n * (d + 2) + WIDTH, dtype)  # lanes can read past the end
    tokens, queries = memory[:-WIDTH].reshape(tasks, n, -1), x_query.copy()
    stats, scatter = np.zeros((tasks, 4, d + 1)), np.zeros((tasks, (d + 1) * needs_scatter, d + 2))
    raw_rows = 0 if problem.standardize_x else d if problem.standardize_y else d + 1
    context = Context(tokens, queries.reshape(-1, d), stats, scatter, m, raw_rows, problem.probe)

    def work(start: int, stop: int) -> None:
        _prepare(context, x, y, np.empty((d + 1, padded(d + 2)), dtype), start, stop)

    run_in_threads(work, tasks, n * d * (100 + 2 * d * needs_scatter))
    return context


@kernel
def _prepare(context: Context, x: Array, y: Array, partial: Array, start: int, stop: int) -> None:
    _, n, size = context.tokens.shape
    for task in range(start, stop):
        tokens, scatter = context.tokens[task], context.scatter[task]
        for i in range(n):
            for j in range(size - 2):
                tokens[i, j] = x[task, i, j]
            tokens[i, -2], tokens[i, -1] = y[task, i], 1
        if context.raw_rows < size - 1:
            _centre_rows(context, task)
        for first in range(0, n, _SCATTER_ROWS):
            block = tokens[first : first + _SCATTER_ROWS]
            multiply_transposed(partial, block, block, len(scatter), len(block), size, False)
            for i in range(len(scatter)):
                for j in range(size):
                    scatter[i, j] += partial[i, j]


@device
def centre(context: Context, task: int, j: int, value: float) -> float:
    # The origin is the first token. The mean is never added to it: where a row differs only in
    # its last bits, that sum would round away as much as the row's whole spread.
    stats = context.stats[task]
    centred = (value - stats[ORIGIN, j] - stats[MEAN, j]) * stats[GAIN, j]
    return value if j < context.raw_rows else min(max(centred, -FAR), FAR)


@device
def _centre_rows(context: Context, task: int) -> None:
    tokens, stats, raw = context.tokens[task], context.stats[task], context.raw_rows
    origin, mean, gain, n = stats[ORIGIN, raw:], stats[MEAN, raw:], stats[GAIN, raw:], len(tokens)
    for j in range(len(origin)):
        origin[j] = tokens[0, raw + j]
    for i in range(n):
        for j in range(len(origin)):
            step = tokens[i, raw:][j] - origin[j]
            mean[j], gain[j] = mean[j] + step, max(gain[j], abs(step))
    for j in range(len(origin)):
        mean[j], gain[j] = mean[j] / n, min(1 / gain[j], _CONSTANT_GAIN)
    for i in range(n + context.m):
        row = tokens[i, raw:-1] if i < n else context.queries[task * context.m + i - n, raw:]
        for j in range(len(row)):
            row[j] = centred = centre(context, task, np.uintp(raw + j), row[j])
            stats[SQUARES, raw:][j] += centred * centred if i < n else 0.0


@device
def frame(context: Context, task: int, j: int, last: Any) -> tuple[Any, Any]:
    """The offset and deviation of row j, if t_N is `last` there: a number, or lanes."""
    if j < context.raw_rows:
        return last * 0.0, last * 0.0 + 1
    n = context.tokens.shape[1]
    variance = (last * last * (n / (n + 1)) + context.stats[task, SQUARES, j]) * (1 / (n + 1))
    # With no variance the row is all zeros, and any positive deviation will do.
    return last * (-1 / (n + 1)), sqrt(variance + 1e-30)
