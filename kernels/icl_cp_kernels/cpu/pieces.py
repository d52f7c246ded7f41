"""Find where on the whole line the weight below R_N is under a budget, by branch and bound.

A cell whose bounds on that weight do not decide it is cut again. No piece can be missed, and what
stays undecided at the finest cut is kept.
"""

from typing import NamedTuple

import numpy as np

from .context import GAIN
from .cuts import DEPTH, Stack, cut_cell, make_stack
from .lanes import WIDTH, device, kernel
from .matrices import Array
from .network import Network, residuals
from .series import CELLS, Bounds, Series, chebyshev, fit, make_series, sample
from .sorting import Sorting, weight_before

_MOST_NODES = 512
_SHORT = 200  # a search looks at all the tokens of a table this short
_SAMPLED_TOKENS = 16
_RESOLUTION = 4e-4  # of an end's distance from the prediction
_SERIES_ERROR = 2e-5  # of a typical score
_ROUNDING = 1e-14  # of the residuals' size
_TIE = 1e-11  # the same. It covers what `lsa_ranks` takes for a tie.
_MOST_CUTS = 20_000  # a query. Only scores that tie over a stretch of the line come near it.


class _Search(NamedTuple):
    sorting: Sorting
    budgets: Array  # [tasks·m, levels]
    roots: Array  # [tasks·m]
    inside: Array  # [levels]: whether the walk is in a piece
    ends: Array  # [room, 3], while they fit
    total: Array  # [1]: of all ends


def find_ends(
    network: Network, sorting: Sorting, budgets: Array, roots: Array, queries: Array, z: Array
) -> Array:
    """Rows of (query, level, u). A query's prediction goes in `roots`, as u or as inf on overflow.

    `z` is the label at each node, less the mean. A query that needs more nodes gets nothing.
    """
    context, levels = sorting.context, budgets.shape[1]
    centred = z * context.stats[queries // context.m, GAIN, -1:]
    values = residuals(network, context, queries, centred, sorting.side)
    series = make_series(context.tokens, chebyshev(len(z), False)[1], WIDTH, _SHORT)
    stack, room = make_stack(context.tokens.shape[1]), 4 * levels * len(queries)
    while True:
        found = np.zeros(levels, bool), np.empty((room, 3)), np.zeros(1, np.intp)
        search = _Search(sorting, budgets, roots, *found)
        _find_ends(search, queries, values, series, stack)
        if (room := search.total[0]) <= len(search.ends):
            return search.ends[:room]


@kernel
def _find_ends(search: _Search, queries: Array, beta: Array, series: Series, stack: Stack) -> None:
    for k, query in enumerate(queries):
        task, sorting = query // search.sorting.context.m, search.sorting
        size, error, bend, inner_bend = fit(series, beta[k], sorting, task)
        if not size + bend < np.inf:
            search.roots[query] = np.inf
            continue
        root = _own_root(series)
        allowed = _SERIES_ERROR * _typical_score(series, sorting.context.tokens[task], root)
        if error <= allowed + _ROUNDING * size or len(series.basis) == _MOST_NODES:
            search.roots[query] = root
            _walk(search, stack, series, Bounds(size, error + _TIE * size, bend, inner_bend), query)


@device
def _own_root(series: Series) -> float:
    """The u nearest the middle at which R_N is 0, or failing that where it is least."""
    values, start, step = series.beta[-1], -1.0, 2 / CELLS
    for _ in range(4):
        sample(series, start, step, False)
        cell, least = -1, 1
        for k in range(CELLS):
            nearer = cell < 0 or abs(start + (k + 0.5) * step) < abs(start + (cell + 0.5) * step)
            cell = k if values[k] * values[k + 1] <= 0 and nearer else cell
            least = k if k > 0 and abs(values[k]) < abs(values[least]) else least
        if cell < 0:
            return start + least * step
        start, step = start + cell * step, step / CELLS
    left, right = values[cell], values[cell + 1]
    return start + (step * CELLS * left / (left - right) if left != right else 0.0)


@device
def _typical_score(series: Series, tokens: Array, u: float) -> float:
    """The mean size of a few tokens' residuals, to set a tolerance by."""
    sample(series, u, 0.0, True)
    count, total = min(len(tokens), _SAMPLED_TOKENS), 0.0
    for k in range(count):
        residual = 0.0
        for j, value in enumerate(tokens[k * len(tokens) // count]):
            residual += value * series.beta[j, 0]
        total += abs(residual)
    return total / count


@device
def _walk(search: _Search, stack: Stack, series: Series, bounds: Bounds, query: int) -> None:
    """Visit the cells from left to right, depth first."""
    # The top cut has one cell, which is the whole line. Its band is all the query's peers.
    top, sorting, depth, cuts_made = stack.cuts[0], search.sorting, 0, 0
    top.start, top.width, top.cell, top.by_bands = -1, 2, 0, True
    top.narrowing = sorting.by_score
    stack.bands[0, 0, 0], stack.bands[0, 0, 1] = sorting.peers[query]
    stack.masses[0, WIDTH] = weight_before(sorting, query, sorting.peers[query, 1])
    while top.cell == 0:
        cut = stack.cuts[depth]
        if cut.cell == CELLS:
            depth -= 1
            stack.cuts[depth].cell += 1
            continue
        u = cut.start + cut.cell * cut.width
        surely, maybe = stack.masses[depth, cut.cell], stack.masses[depth, WIDTH + cut.cell]
        undecided = False
        for budget in search.budgets[query]:
            undecided |= surely < budget <= maybe
        # z = tan θ stretches the cells near the ends of the line, so they must be finer.
        coarse = cut.width > _RESOLUTION * min(abs(u - search.roots[query]), 1 - abs(u))
        if undecided and (coarse or cut.by_bands) and depth + 1 < DEPTH and cuts_made < _MOST_CUTS:
            cut_cell(stack, depth, series, bounds, sorting, query)
            depth, cuts_made = depth + 1, cuts_made + 1
        else:
            _arrive(search, query, u, surely)
            cut.cell += 1
    _arrive(search, query, 1.0, np.inf)


@device
def _arrive(search: _Search, query: int, u: float, mass: float) -> None:
    """Begin or end each level's piece, given the least mass in the cell that starts at u."""
    for level, budget in enumerate(search.budgets[query]):
        if search.inside[level] != (mass < budget):
            if search.total[0] < len(search.ends):
                end = search.ends[search.total[0]]
                end[0], end[1], end[2] = query, level, u
            search.inside[level], search.total[0] = mass < budget, search.total[0] + 1
