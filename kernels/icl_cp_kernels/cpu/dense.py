"""The network for any weights. A layer sees the tokens only through G = E Eᵀ/N.

A pass takes one (query, candidate) pair in each lane, and a matrix's entry (i, k) is then the lanes
at [i, k·WIDTH]. Where a task has too few pairs to fill them, a pass takes one pair on plain
matrices. The same loops fill both, from left to right: each store overwrites the last one's excess.
"""

from typing import NamedTuple

import numpy as np

from . import matrices
from .context import Context, frame
from .lanes import WIDTH, device, fma, kernel, load, splat, store
from .matrices import Array, scratch
from .schedule import COPY, FORMED, WRITE, schedule

_LAST, _MEAN, _SCALE = range(0, 3 * WIDTH, WIDTH)


class _Pass(NamedTuple):
    w_pv: Array
    w_kq: Array
    steps: Array
    lanes: int  # the pairs that it takes: 1 or WIDTH
    rows: Array  # [d+1, 3·WIDTH]: t_N, and each row's mean and scale
    formed: Array  # [any, d+1, width]: the first layers' Aᵀ, and then the latest G
    products: Array  # [2, d+1, width]
    vectors: Array  # [any, d+1, WIDTH]


def run(w_pv: Array, w_kq: Array, values: Array, context: Context, queries: Array, g: int) -> None:
    """A `Network`, once it has its weights."""
    layers, heads, size, _ = w_pv.shape
    pairs = min(WIDTH, g * min(context.m, len(queries)))
    _, lanes, formed, steps = schedule(layers, heads, size, pairs)
    width = (size - 1) * lanes + WIDTH
    squares = (formed + 1, size, width), (2, size, width * (formed > 0))
    arrays = scratch(values.dtype, (size, 3 * WIDTH), *squares, (2 * layers + 4, size, WIDTH))
    _run(values, context, queries, g, _Pass._make([w_pv, w_kq, steps, lanes, *arrays]))


@kernel
def _run(values: Array, context: Context, queries: Array, g: int, work: _Pass) -> None:
    d, first, pairs = context.queries.shape[1], 0, len(queries) * g
    while first < pairs:
        task, count = queries[first // g] // context.m, 0
        while count < min(work.lanes, pairs - first):
            k, at = divmod(np.uint32(first + count), np.uint32(g))
            if queries[k] >= (task + 1) * context.m:
                break
            for j in range(d):
                work.rows[j, count] = context.queries[queries[k], j]
            work.rows[d, count], count = values[k, -1, at], count + 1
        _fill_first_gram(work, context, task)
        for layer in range(len(work.formed) - 1):
            _form_map(work, layer)
        _take_steps(work)
        for lane in range(count):
            k, at = divmod(np.uint32(first + lane), np.uint32(g))
            for j in range(d + 1):
                values[k, j, at] = work.vectors[0, j, lane]
        first += count


@device
def _fill_first_gram(work: _Pass, context: Context, task: int) -> None:
    rows, scatter, share = work.rows, context.scatter[task], 1 / (context.tokens.shape[1] + 1)
    for j in range(len(rows)):
        last = load(rows, j, _LAST)
        store(rows, j, _MEAN, (last + scatter[j, -1]) * share)
        store(rows, j, _SCALE, splat(rows, 1) / frame(context, task, j, last)[1])
    for i in range(len(rows)):
        last, mean, scale = load(rows, i, _LAST), load(rows, i, _MEAN), load(rows, i, _SCALE)
        for j in range(len(rows)):
            moment = fma(last, load(rows, j, _LAST), scatter[i, j]) * share
            if max(i, j) >= context.raw_rows:
                moment = moment - mean * load(rows, j, _MEAN)
            store(work.formed[-1], i, j * work.lanes, moment * scale * load(rows, j, _SCALE))


@device
def _form_map(work: _Pass, layer: int) -> None:
    """Bring G up to this layer, and form its Aᵀ = I + Σ_heads W_kqᵀ G W_pvᵀ."""
    gram, product, turned = work.formed[-1], work.products[0], work.products[1]
    out, size, lanes, width = work.formed[layer], len(gram), work.lanes, len(gram) * work.lanes
    if layer:
        _apply(product, gram, False, lanes, work.formed[layer - 1], width, False)
        _apply(gram, work.formed[layer - 1], True, lanes, product, width, False)
    for i, j in np.ndindex(size, size):
        store(out, i, j * lanes, splat(gram, i == j))
    for head in range(work.w_pv.shape[1]):
        _apply(product, work.w_pv[layer, head], False, 1, gram, width, False)
        for i, j in np.ndindex(size, size):
            store(turned, i, j * lanes, load(product, j, i * lanes))
        _apply(out, work.w_kq[layer, head], True, 1, turned, width, True)


@device
def _take_steps(work: _Pass) -> None:
    vectors, size = work.vectors, len(work.rows)
    for j in range(size):
        store(vectors[len(work.w_pv) % 2], j, 0, splat(vectors, j == size - 1))
    for kind, transposed, layer, head, source, target in work.steps:
        out, vector, turn = vectors[target], vectors[source], transposed == 1
        if kind == COPY:
            for j in range(size):
                store(out, j, 0, load(vector, j, 0))
        elif kind == FORMED:
            _apply(out, work.formed[layer], not turn, work.lanes, vector, WIDTH, False)
        else:
            weights = work.w_kq if (kind == WRITE) == turn else work.w_pv
            _apply(out, weights[layer, head], turn, 1, vector, WIDTH, kind == WRITE)


@device
def _apply(out: Array, a: Array, turn: bool, lanes: int, b: Array, width: int, add: bool) -> None:
    """out (+)= a b, or with `turn` aᵀ b, where `a` holds so many lanes of square matrices."""
    if lanes == 1 and turn:
        matrices.multiply_transposed(out, a, b, len(a), len(a), width, add)
    elif lanes == 1:
        matrices.multiply(out, a, b, len(a), len(a), width, add)
    elif turn:
        matrices.multiply_lanes_transposed(out, a, b, len(a), len(a), width, add)
    else:
        matrices.multiply_lanes(out, a, b, len(a), len(a), width, add)
