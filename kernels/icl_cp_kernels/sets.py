"""`lsa_sets`: full conformal sets over the whole real line, with no grid."""

import math
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .backends import Backend, choose_backend
from .problem import (
    Count,
    Groups,
    Problem,
    Readout,
    Side,
    as_arrays,
    check_finite,
    check_layout,
    check_options,
    make_problem,
)
from .threads import run_in_threads

if TYPE_CHECKING:
    from .cpu.network import Network

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_FIRST_NODES = 32  # a query moves on to twice as many until its series has converged
_CANDIDATES = 64  # a search costs about as much as counting at this many
_FLOPS_A_COLUMN = 600  # that a search takes for each node
_CHUNK_ELEMENTS = 2**20


class Sets(NamedTuple):
    """Closed intervals, the pieces of every query's set, sorted by row, level and z."""

    prediction: Floats  # [..., m]: the candidate whose own residual is 0
    row: Indices  # [pieces]: an index into the flattened [..., m]
    level: Indices  # [pieces]: an index into max_ranks
    lower: Floats  # [pieces]
    upper: Floats  # [pieces]


def lsa_sets(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    w_pv: Tensor,
    w_kq: Tensor,
    max_ranks: ArrayLike,
    *,
    readout: Readout = "probe",
    standardize: Literal[True, "labels"] = True,
    isotropic: bool = False,
    side: Side = "both",
    weights: Tensor | None = None,
    groups: Groups | None = None,
    backend: Backend = "auto",
) -> Sets:
    """The sets {z : rank ≤ k} of `lsa_ranks` for each whole k in `max_ranks`, in float64.

    Standardised labels depend on z only through an angle θ ∈ [−π/2, π/2]. The back end runs the
    network at a few dozen angles, and the CPU searches the series through them for every piece.
    Ends are rounded outward, by about 4e-4 of their distance from the prediction at most, and are
    infinite where the set is unbounded. Raises OverflowError if the network overflows.

    With a `side`, `weights` [n] or `groups` ([n], [..., m]), as in `Count`, a set is
    {z : Σ_{i ≤ n} wᵢ·1[Rᵢ < R_N] < k}. `max_ranks` is [levels] or [..., m, levels].
    """
    if not standardize:
        raise ValueError("lsa_sets needs standardize=True or 'labels'; use lsa_ranks on a grid")
    no_grid = x.new_empty(0, dtype=torch.float64) if isinstance(x, Tensor) else x
    tensors = (x, y, x_query, no_grid, w_pv, w_kq)
    check_layout(*tensors)
    module = choose_backend(backend, x.device)
    check_finite(tensors)
    problem = make_problem(tensors, (*check_options(readout, standardize), isotropic))
    (tasks, n, _), m = problem.x.shape, problem.x_query.shape[1]
    count = Count(side, weights, groups)
    count.check(n, x_query.shape[:-1])
    count, budgets = count.reshape(tasks, m), _check_budgets(max_ranks, x_query.shape[:-1])
    budgets = budgets.reshape(tasks, m, budgets.shape[-1])
    labels, mean, unit = _unit_labels(problem.y.numpy(force=True))
    problem = problem._replace(y=torch.from_numpy(labels).to(x.device))

    # Until the last lines, places on the line are u = 2θ/π and a piece's end is (row, level, u).
    prediction, parts = np.zeros((tasks, m)), [np.empty((0, 3))]
    for some, part in problem.parts() if m else ():
        own_count, constant = count.of_queries(some), unit[some] == 0
        pending = np.flatnonzero(~constant.repeat(m))
        found, prediction[some] = _search(module, part, own_count, budgets[some], pending)
        if constant.any():
            found.append(_constant_ends(part, own_count, budgets[some])[constant].reshape(-1, 3))
        parts += [ends + np.array([some.start * m, 0, 0]) for ends in found]

    ends = np.concatenate(parts)
    ends = ends[np.lexsort((ends[:, 1], ends[:, 0]))]  # a set's ends stay in their rising order
    row, level = ends[::2, 0].astype(np.intp), ends[::2, 1].astype(np.intp)
    task_of = row // max(m, 1)
    lower, upper = (_label(ends[end::2, 2], mean[task_of], unit[task_of]) for end in (0, 1))
    # At a large offset, the spacing of float64 is coarser than the search.
    inexact = unit[task_of] > 0
    lower[inexact] = np.nextafter(lower[inexact], -np.inf)
    upper[inexact] = np.nextafter(upper[inexact], np.inf)
    prediction = _label(prediction, mean[:, None], unit[:, None]).reshape(x_query.shape[:-1])
    return Sets(prediction, row, level, lower, upper)


def _unit_labels(y: Floats) -> tuple[Floats, Floats, Floats]:
    """Each task's labels in the unit for which z = tan θ, with their mean and that unit."""
    shifted = y - y[:, :1]
    reach = np.abs(shifted).max(1, keepdims=True)
    scaled = shifted / np.where(reach > 0, reach, 1)
    centre = scaled.mean(1, keepdims=True)
    unit = scaled.std(1, keepdims=True) * math.sqrt(y.shape[1] + 1)
    labels = (scaled - centre) / np.where(unit > 0, unit, 1)
    return labels, (y[:, :1] + centre * reach)[:, 0], (unit * reach)[:, 0]


def _label(u: Floats, mean: Floats, unit: Floats) -> Floats:
    return np.where(np.abs(u) < 1, mean + unit * np.tan(np.pi / 2 * u), np.copysign(np.inf, u))


def _check_budgets(max_ranks: ArrayLike, queries: tuple[int, ...]) -> Floats:
    """[..., m, levels]."""
    budgets = np.array(max_ranks, dtype=np.float64, ndmin=1)
    if budgets.shape[:-1] not in ((), queries) or np.isnan(budgets).any():
        raise ValueError(f"max_ranks must be numbers, [levels] or {[*queries, 'levels']}")
    return np.broadcast_to(budgets, (*queries, budgets.shape[-1])).copy()


def _constant_ends(problem: Problem, count: Count, budgets: Floats) -> Floats:
    """With constant labels, all z on one side standardise alike. [tasks, m, levels, 2, 3]."""
    from . import cpu

    (tasks, m, levels), sides = budgets.shape, problem.y.new_tensor([-1, 1])
    masses = cpu.masses(as_arrays(problem._replace(z=sides.expand(tasks, m, 2))), count)
    kept = masses[:, :, None] < budgets[..., None]
    # Two standardised tokens mirror each other, so their residuals have the same size.
    kept |= problem.x.shape[1] == 1 and count.side == "both"
    rows, level = np.arange(tasks * m).reshape(tasks, m, 1, 1), np.arange(levels)[:, None]
    return np.stack(np.broadcast_arrays(rows, level, kept * np.array([-1.0, 1.0])), axis=-1)


def _search(
    module: ModuleType, problem: Problem, count: Count, budgets: Floats, pending: Indices
) -> tuple[list[Floats], Floats]:
    """The pending queries' ends, each from as few nodes as it needs, and all predictions."""
    from . import cpu  # Numba takes a while to import
    from .cpu.pieces import find_ends
    from .cpu.series import chebyshev

    (tasks, m, levels), d = budgets.shape, problem.x.shape[2]
    cpu_network, sorting, cost = cpu.prepare(as_arrays(problem), count, _CANDIDATES)
    budgets, roots = budgets.reshape(tasks * m, levels), np.zeros(tasks * m)
    roots[pending] = np.nan  # until a search finds them

    def search_chunk(queries: Indices, nodes: int) -> list[Floats]:
        z = np.tan(np.pi / 2 * chebyshev(nodes, False)[0])  # no ends: it is infinite there
        network = cpu_network if module is cpu else _ran_on(module, problem, queries, z)

        def work(start: int, stop: int) -> Floats:
            return find_ends(network, sorting, budgets, roots, queries[start:stop], z)

        return run_in_threads(work, len(queries), nodes * (cost + _FLOPS_A_COLUMN * (d + 8)))

    parts, nodes = [], _FIRST_NODES
    while len(pending):
        step = max(1, _CHUNK_ELEMENTS // (nodes * (d + 3)))
        for first in range(0, len(pending), step):
            parts += search_chunk(pending[first : first + step], nodes)
        if np.isinf(roots).any():
            raise OverflowError("the network overflows on these inputs: its output is not finite")
        pending, nodes = np.flatnonzero(np.isnan(roots)), 2 * nodes
    return parts, roots.reshape(tasks, m)


def _ran_on(module: ModuleType, problem: Problem, queries: Indices, z: Floats) -> "Network":
    """Run another back end's network for some queries. The result stands in for the CPU's."""
    m = problem.x_query.shape[1]
    tasks, columns = np.unique(queries // m), np.unique(queries % m)
    x, y, x_query = problem[:3] if len(tasks) == len(problem.x) else (t[tasks] for t in problem[:3])
    grid = y.new_tensor(z).expand(len(tasks), len(columns), -1)
    part = problem._replace(x=x, y=y, x_query=x_query[:, columns], z=grid)
    c = module.coefficients(part).mT.numpy(force=True)

    def look_up(values: Floats, _: Any, some: Indices, __: int) -> None:
        values[:, :-2] = c[tasks.searchsorted(some // m), columns.searchsorted(some % m)]

    return look_up
