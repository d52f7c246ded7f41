"""Each head's weights w on the training labels, made when a candidate first gives it weight."""

from ...cpu.lanes import WIDTH, device, fma, join, load, splat, sqrt, store, subroutine
from ...cpu.matrices import multiply
from ..fit import LEVELS, PARENT_HEADS
from ..heads import BASES, COLUMN_FEATURES, LIGHT
from .state import ON_SUSPECT, PRECISION, READY, TILE_NUMBER, TILE_ROW, Query, Task, Work

_NOISE = BASES * LEVELS  # the noise head's place in the tile


@subroutine
def prepare(task: Task, query: Query, work: Work, head: int) -> None:
    """Fill a head's rows of `weights` and `spreads`, which serve every candidate."""
    own = head - BASES * LEVELS  # its place among the columns' heads
    of_column = own >= 0 and head < task.heads
    parent = PARENT_HEADS[own % LEVELS] if of_column else min(head, _NOISE)
    if work.in_tile[parent] != work.place[TILE_NUMBER]:
        _fill_tile(task, query, work, parent)
    tile, row = work.tile[parent], work.place[TILE_ROW]
    for j in range(0, task.n, WIDTH):
        w = load(tile, row, j) + 1 / task.n
        for k in range(COLUMN_FEATURES if of_column else 0):
            w = fma(load(query.updates, own * COLUMN_FEATURES + k, j), query.loadings[own, k], w)
        diagonal = fma(w * w, work.of_heads[PRECISION, head], load(query.diagonal, head, j))
        store(work.weights, head, j, join(w, 0.0, task.n - j))
        store(work.spreads, head, j, splat(w, 1) / sqrt(join(diagonal, 1.0, task.n - j)))
    work.of_heads[READY, head] = 1


@device
def fill_weights_on(task: Task, query: Query, work: Work, token: int) -> None:
    """Every head's weight on one token, in ON_SUSPECT."""
    weights, features = work.of_heads[ON_SUSPECT], query.features[work.place[TILE_ROW]]
    for base in range(BASES):
        of_base = weights[base * LEVELS :]
        for level in range(LEVELS):
            of_base[level] = 1 / task.n
        for k in range(task.starts[base], task.starts[base + 1]):
            product = query.basis[k, token] * features[k]
            for level in range(LEVELS):
                of_base[level] += product * query.inverses[level, k]
    for own in range(task.heads - BASES * LEVELS):
        w = weights[PARENT_HEADS[own % LEVELS]]
        for k in range(COLUMN_FEATURES):
            w += query.updates[own * COLUMN_FEATURES + k, token] * query.loadings[own, k]
        weights[BASES * LEVELS + own] = w


@device
def _fill_tile(task: Task, query: Query, work: Work, head: int) -> None:
    base, level = (LIGHT, LEVELS) if head == _NOISE else divmod(head, LEVELS)
    start, stop, rows = task.starts[base], task.starts[base + 1], len(query.features)
    # A few rows of the basis at a time, so that each is read in order. One token has no basis.
    for first in range(start, max(stop, start + 1), WIDTH):
        count = min(WIDTH, stop - first)
        for row in range(rows):
            for k in range(count):
                inverse = query.inverses[level, first + k]
                work.shrunk[row, k] = query.features[row, first + k] * inverse
        basis = query.basis[first:]
        multiply(work.tile[head], work.shrunk, basis, rows, count, task.n, first > start)
    work.in_tile[head] = work.place[TILE_NUMBER]
