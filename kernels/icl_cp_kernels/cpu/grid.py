"""Cut a grid into spans on which the residuals can be interpolated.

The network runs at a few Chebyshev nodes that span the candidates. Unless the series has decayed to
rounding, the span is halved, down to a few candidates that go through the network themselves.
"""

import numpy as np

from .context import FAR, SQUARES, Context, centre
from .counting import Span, count_span
from .lanes import WIDTH, device, kernel, lane_max, lane_min, load, maximum, minimum, sqrt
from .matrices import TILE_VECTORS, Array
from .network import Network, residuals
from .series import CELLS, chebyshev, make_series
from .sorting import Sorting

_COLUMNS = TILE_VECTORS * WIDTH  # the most candidates in a block: whole tiles of a product


def fill_masses(out: Array, network: Network, sorting: Sorting, queries: Array, z: Array) -> None:
    """Fill the rows of `out` for some queries, given their candidates, [1 or queries, g]."""
    context, order, shuffled = sorting.context, np.arange(z.shape[1])[None], False
    (_, n, size), dtype, side = context.tokens.shape, context.tokens.dtype, sorting.side
    # Candidates need an order to have bands, but on a small table those save less than it costs.
    if sorting.by_score and (len(z) == 1 or n * (size + 4) > 2000) and not _ascends(z):
        z, order, shuffled = np.sort(z), np.argsort(z), True
    # Eight nodes reach float32's rounding, unless one label weighs much.
    pending = [(queries, z, order, 32 if dtype.itemsize == 8 else 8 if n > 20 else 16)]
    while pending:
        queries, z, order, nodes = pending.pop()
        g, (points, transform) = z.shape[1], chebyshev(nodes, True, dtype)  # ends: no edge unseen
        direct = g <= 2 * nodes  # the network then runs at the candidates themselves
        span = Span(queries, order.copy(), shuffled, *_plan(sorting, len(queries), z, direct))
        labels = np.empty((len(span.nearest), g))
        _place(labels, points, np.ascontiguousarray(z, dtype), span, context)
        values = residuals(network, context, queries, labels[:, : g if direct else nodes], side)
        if sorting.pooled:  # all the candidates count as query 0's, so that they fill the lanes
            pool, out = values[:, :, :g].swapaxes(0, 1).reshape(size + 1, -1), out.reshape(1, -1)
            values, order = np.hstack([pool, values[0]])[None], queries[:, None] * g + order
            span = span._replace(queries=np.zeros(1, np.intp), order=order.reshape(1, -1))
        series = make_series(context.tokens, transform, _COLUMNS, 0 if direct else 4 * g)
        count_span(out, values, span, series, sorting)
        if np.count_nonzero(failed := span.failed):  # try more nodes, and after that halves
            z, order = (rows[failed] if len(rows) > 1 else rows for rows in (z, order))
            if nodes >= WIDTH and not _ascends(z):  # they are still in their first order
                z, order, shuffled = np.sort(z), np.argsort(z), True
            for part in [slice(g)] if nodes < WIDTH else [slice(g // 2), slice(g // 2, g)]:
                pending.append((queries[failed], z[:, part], order[:, part], max(nodes, WIDTH)))


def _plan(sorting: Sorting, queries: int, z: Array, direct: bool) -> tuple:
    """The fields of a Span from `block` on."""
    (tasks, n, size), g, context = sorting.context.tokens.shape, z.shape[1], sorting.context
    if direct:  # each candidate has its band, if they are many tokens apart
        block, banded = 1, sorting.by_score and n > 2 * g * (size + 16)
    else:  # longer blocks have longer bands, but fewer to find
        block = _COLUMNS if 2 * n < g else 2 * WIDTH if n < g else WIDTH
        banded = sorting.by_score and _ascends(z)
    grids = queries if tasks > 1 and context.raw_rows < size - 1 else len(z)  # once centred
    positions = np.zeros((0 if direct else grids, 1, g + WIDTH), context.tokens.dtype)
    block, cells = (block, CELLS if direct else -(-g // block)) if banded else (_COLUMNS, 0)
    bands = np.empty((min(cells, CELLS), 2), np.intp)
    return block, positions, np.empty(grids), bands, np.zeros(queries, bool)


def _ascends(z: Array) -> bool:
    return not np.count_nonzero(z[:, 1:] < z[:, :-1])


@kernel
def _place(labels: Array, points: Array, z: Array, span: Span, context: Context) -> None:
    """Centre z into `labels`. If the span has `positions`, then put the nodes' labels first."""
    n, d, g = context.tokens.shape[1], context.queries.shape[1], z.shape[1]
    for k in range(len(labels)):
        task, row = span.queries[k] // context.m, z[k % len(z)]
        for at in range(g):
            labels[k, at] = centre(context, task, d, row[at])
        if not span.positions.size:
            continue
        least = most = load(labels, k, g - WIDTH)
        for at in range(0, g - WIDTH, WIDTH):
            least, most = minimum(least, load(labels, k, at)), maximum(most, load(labels, k, at))
        low, high = lane_min(least), lane_max(most)
        norm = sqrt(context.stats[task, SQUARES, d] * (n + 1) / n)
        unit = max(norm, 1e-3) if context.raw_rows <= d else 0.0  # label / unit is tan θ
        span.nearest[k], low, high = max(low, -high, 0), _squash(low, unit), _squash(high, unit)
        middle, half = high / 2 + low / 2, max(high / 2 - low / 2, 1e-37)
        for at in range(g):
            span.positions[k, 0, at] = (_squash(labels[k, at], unit) - middle) * (1 / half)
        for node in range(len(points)):
            t = middle + half * points[node]
            labels[k, node] = 2 * unit * t / max((1 + t) * (1 - t), unit / FAR) if unit else t


@device
def _squash(label: float, unit: float) -> float:
    """tan(θ/2), in which residuals are smooth on the whole line. Raw labels have no unit."""
    return label / (sqrt(label * label + unit * unit) + unit) if unit else label
