"""The noise head: fit the sizes and the tails of the other tokens' residuals near each token."""

import math

from ...cpu.lanes import (
    WIDTH,
    device,
    fma,
    join,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
    spread,
    store,
    subroutine,
    variable,
)
from ..fit import LEVELS
from ..heads import LIGHT, TAIL
from .gate import Gate
from .state import MIXED, PRECISION, READY, SIZES, TAILS, Query, Task, Work
from .weights import prepare


@device
def smooth_residuals(
    task: Task, query: Query, work: Work, gate: Gate, own: float
) -> tuple[float, float]:
    """From MIXED to the training tokens' fits in SIZES and TAILS. Returns the query's two."""
    if not work.of_heads[READY, task.heads]:
        prepare(task, query, work, task.heads)
    growth = task.noise_growth / _log_deviation(task, work, gate) if gate.warps > 1 else 0.0
    for j in range(0, task.n, WIDTH):
        residual = load(work.of_tokens, MIXED, j)
        square, log_label = residual * residual, maximum(load(task.logs, 0, j), gate.log_floor)
        size = fma(log_label - gate.mean_log, growth, square * 6.0 / (square + 3.0))
        store(work.of_tokens, SIZES, j, join(size, 0.0, task.n - j))
        store(work.of_tokens, TAILS, j, residual - minimum(maximum(residual, -TAIL), TAIL))
    size = 6 * own**2 / (3 + own**2) + growth * (gate.own_log - gate.mean_log)
    tail = own - min(max(own, -TAIL), TAIL)
    own_noise = _smooth(task, query, work, variable(SIZES), size)
    return own_noise, _smooth(task, query, work, variable(TAILS), tail)


@device
def _log_deviation(task: Task, work: Work, gate: Gate) -> float:
    """Of the N labels' logarithms, held at the floor."""
    squares = splat(work.gate, 0)
    for j in range(0, task.n, WIDTH):
        gap = join(maximum(load(task.logs, 0, j), gate.log_floor) - gate.mean_log, 0.0, task.n - j)
        squares = fma(gap, gap, squares)
    total = lane_sum(squares) + (gate.own_log - gate.mean_log) ** 2
    return math.sqrt(total / (task.n + 1) + 1e-300)


@subroutine
def _smooth(task: Task, query: Query, work: Work, row: int, own: float) -> float:
    """Replace a row ρ of `of_tokens` by (Aᵢᵢ + 1/N)(ρᵢ − mean ρ) − (Aρ)ᵢ. Returns the query's."""
    n, head, start = task.n, task.heads, task.starts[LIGHT]
    basis, values = query.basis[start : task.starts[LIGHT + 1]], work.of_tokens
    zero = total = predicted = splat(work.gate, 0)
    for j in range(0, n, WIDTH):
        value = load(values, row, j)
        total, predicted = total + value, fma(value, load(work.weights, head, j), predicted)
    for k in range(len(basis)):
        product = zero
        for j in range(0, n, WIDTH):
            product = fma(load(values, row, j), load(basis, k, j), product)
        work.noise[0, k] = lane_sum(product) * query.inverses[LEVELS, start + k]
    precision = work.of_heads[PRECISION, head]
    known_mean, mean = lane_sum(total) / n, (lane_sum(total) + own) / (n + 1)
    own_residual = (own - lane_sum(predicted)) * precision
    for j in range(0, n, WIDTH):
        value, w = load(values, row, j), load(work.weights, head, j)
        fitted = fma(w, own_residual, known_mean)
        for k in range(len(basis)):
            fitted = fma(load(basis, k, j), spread(work.noise, 0, k), fitted)
        diagonal = fma(w * w, precision, load(query.diagonal, head, j)) + 1 / (n + 1)
        store(values, row, j, fma(diagonal, value - mean, fitted - value))
    return (precision + 1 / (n + 1)) * (own - mean) - own_residual
