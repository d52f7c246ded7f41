"""A query's N residuals as Chebyshev series in u ∈ [−1, 1], which stands for the candidate.

Token i's residual is β(u)·(t_i, 1), so d+2 series for β and one for r_N describe them all.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .lanes import WIDTH, device, fma, load, maximum, minimum, ramp, splat, sqrt, store
from .matrices import Array, multiply, scratch
from .sorting import Sorting, largest_residual

CELLS = WIDTH - 1  # between the points in one set of lanes


class Series(NamedTuple):
    transform: Array  # takes a row of values at the nodes to a row of coefficients
    terms: Array  # [d+3, nodes]: those of β and r_N
    sizes: Array  # [1, nodes]: bounds on those of r_N ± r_i, over all tokens
    of_tokens: Array  # [n, nodes]: each token's own, if they are fewer than its entries; or empty
    beta: Array  # [d+3, points]: β and r_N at some points
    tally: Array  # [2, points]: a limit there, and the weight of the scores below it
    basis: Array  # [nodes, points]: T_k there


class Bounds(NamedTuple):
    """On r_N ± r_i, over all tokens and all u."""

    size: float
    error: float
    bend: float  # the second derivative
    inner_bend: float  # that times (1 − u²)^1.5


@functools.cache
def chebyshev(count: int, ends: bool, dtype: Any = float) -> tuple[Array, Array]:
    """Rising nodes, and the `transform` for them."""
    k, (transform,) = np.arange(count), scratch(dtype, (count, count))
    angles = np.pi * (1 - (k / (count - 1) if ends else (k + 0.5) / count))
    transform[:, :count] = np.linalg.inv(np.cos(k[:, None] * angles))
    return np.cos(angles), transform


def make_series(tokens: Array, transform: Array, points: int, most_tokens: int) -> Series:
    (_, n, size), nodes = tokens.shape, len(transform)
    at_nodes = (size + 1, nodes), (1, nodes), (n if n <= most_tokens and size > nodes else 0, nodes)
    at_points = (size + 1, points), (2, points), (nodes, points)
    return Series(transform, *scratch(tokens.dtype, *at_nodes, *at_points))


@device
def fit(series: Series, values: Array, sorting: Sorting, task: int) -> Bounds:
    """Take β and r_N at the nodes."""
    terms, own, nodes, n = series.terms, len(values) - 1, len(series.basis), len(series.of_tokens)
    multiply(terms, values, series.transform, own + 1, nodes, nodes, False)
    multiply(series.of_tokens, sorting.context.tokens[task], terms, n, own, nodes, False)
    for k in range(0, nodes, WIDTH):
        most = splat(terms, 0) if n else largest_residual(sorting, task, terms, k, splat(terms, 0))
        for i in range(n):
            most = maximum(most, abs(load(series.of_tokens, i, k)))
        store(series.sizes, 0, k, most + abs(load(terms, own, k)))
    sizes, bend, inner_bend = series.sizes[0, :nodes], 0.0, 0.0
    for k in range(2, nodes):  # |T_k″| is at most k²(k² − 1)/3, and at most 1.12·k²/(1 − u²)^1.5
        bend += sizes[k] * (k * k * (k * k - 1) // 3)
        inner_bend += sizes[k] * 1.12 * k * k
    return Bounds(sizes.sum(), 2 * sizes[-4:].sum(), bend, inner_bend)


@device
def evaluate(series: Series, width: int, rows: int) -> None:
    """r_N, and so many rows of β, at the points that `beta` holds in its first row."""
    for at in range(0, width, WIDTH):
        u = load(series.beta, 0, at)
        previous, current, own = u, splat(u, 1), splat(u, 0)
        for k in range(len(series.basis)):
            store(series.basis, k, at, current)
            own = fma(current, series.terms[-1, k], own)
            previous, current = current, fma(u * 2, current, -previous)
        store(series.beta, len(series.beta) - 1, at, own)
    multiply(series.beta, series.terms, series.basis, rows, len(series.basis), width, False)


@device
def sample(series: Series, start: float, step: float, with_beta: bool) -> None:
    """r_N, and β if it is wanted, at sixteen evenly spaced points."""
    store(series.beta, 0, 0, ramp(splat(series.beta, 0)) * step + start)
    evaluate(series, WIDTH, with_beta * (len(series.beta) - 1))


@device
def sag(series: Series, bounds: Bounds, start: float, step: float) -> Any:
    """How far r_N ± r_i can stray from its chord, in the cell on either side of those points."""
    u = abs(ramp(splat(series.beta, 0)) * step + start) + step
    room = maximum(-u * u + 1, 1e-30)
    return minimum(splat(u, bounds.inner_bend) / (room * sqrt(room)), bounds.bend) * (step**2 / 8)


@device
def factors(series: Series, sorting: Sorting, task: int) -> tuple[Array, Array]:
    """Rows and columns whose products are the tokens' residuals at the points."""
    tokens, shifted = sorting.context.tokens[task], sorting.context.raw_rows < len(series.beta) - 2
    beta = series.beta[: -1 if shifted else -2]  # raw tokens have no intercept
    return (series.of_tokens, series.basis) if len(series.of_tokens) else (tokens, beta)
