"""The Numba back end. docs/kernels.md says how its parts fit together."""

import functools

import numpy as np

from ..problem import ArrayProblem, Count
from ..threads import run_in_threads
from . import dense, isotropic
from .context import make_context
from .grid import fill_masses
from .matrices import Array
from .network import Network
from .sorting import Sorting, sort_tokens

_CHUNK_ELEMENTS = 2**20  # in the working arrays of the queries that a thread takes at a time
_FLOAT32_COUNTS = 2**24  # are exact up to here


def masses(problem: ArrayProblem, count: Count, dtype: type = np.float64) -> Array:
    """Σ w_i·1[R_i < R_N], [tasks, m, g]. Integers are ranks, which count the candidate too."""
    out: Array = np.empty(problem.z.shape, dtype)
    for tasks, part in problem.parts() if out.size else ():
        _fill(out[tasks].reshape(-1, out.shape[2]), part, count.of_queries(tasks))
    return out


def _fill(out: Array, problem: ArrayProblem, count: Count) -> None:
    (_, n, d), g, z = problem.x.shape, out.shape[1], problem.z.reshape(out.shape)
    network, sorting, cost = prepare(problem, count, g)
    z, step = z if z.strides[0] else z[:1], 1 + _CHUNK_ELEMENTS // (64 * (d + 3) + g)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            queries = np.arange(first, min(first + step, stop))
            fill_masses(out, network, sorting, queries, z[first % len(z) :][: len(queries)])

    run_in_threads(work, len(out), cost * min(g, 16) + (d + 8) * (20 * g + 60 * min(n, g * d)))


def prepare(problem: ArrayProblem, count: Count, g: int) -> tuple[Network, Sorting, float]:
    """What all queries share, for about g candidates each, and the network's FLOPs on one."""
    (_, n, d), (layers, heads, _, _) = problem.x.shape, problem.w_pv.shape
    weights = problem.w_pv, problem.w_kq
    if problem.isotropic and layers and heads:
        context, size = make_context(problem, np.float64, d <= n + 1), min(n, d) + 8
        network = functools.partial(isotropic.run, isotropic.isotropic_steps(*weights))
        return network, sort_tokens(context, network, count, g), size * size * (20 + d / 8)
    context = make_context(problem, problem.x.dtype if n < _FLOAT32_COUNTS else np.float64, True)
    w_pv, w_kq = [np.ascontiguousarray(w, context.tokens.dtype) for w in weights]  # compiled once
    network = functools.partial(dense.run, w_pv, w_kq)
    return network, sort_tokens(context, network, count, g), 60 * layers * heads * (d + 3) ** 2
