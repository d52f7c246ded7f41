"""Place most tokens without looking at them.

One row barely moves a fit. So a task's tokens are sorted once, by their scores under the fit to the
context alone. Whatever the query and the candidate, only a band of them can then be near R_N: those
before the band are below it, and those after are not.
"""

from typing import Any, NamedTuple

import numpy as np

from ..problem import SIDES, Count
from . import lanes
from .context import Context
from .lanes import WIDTH, device, fma, following, kernel, load, maximum, minimum, splat, sqrt, store
from .matrices import Array
from .network import Network, residuals

_BLUR = 4e-6  # more than rounding and ties can add to a residual, as a share of its terms
_SORT_OVERHEAD = 4e5  # in products of lanes: what a sort costs however short the table


class Sorting(NamedTuple):
    context: Context  # its tokens are in the order of their groups
    by_score: bool  # whether it was worthwhile to put those of a group in the order of `scores`
    pooled: bool  # whether all queries share their peers, and have too few candidates for lanes
    side: int  # 0 if a score is a residual's size, and otherwise it is the residual
    reach: Array  # [tasks, d+2 padded]: max |t_i|
    fits: Array  # the same: the β that gave `scores`
    radius: Array  # [tasks]: the greatest length of a token, in units of `reach`
    scores: Array  # [tasks, n]
    peers: Array  # [tasks·m, 2]: the range of tokens that count for a query
    weights: Array  # [tasks, n]
    running: Array  # the same: a token's weight and the earlier ones' in its group; empty for ones


def sort_tokens(context: Context, network: Network, count: Count, g: int) -> Sorting:
    """Reorder the context's tokens, if that saves time on about g candidates a query."""
    tokens, (tasks, n, size), side = context.tokens, context.tokens.shape, SIDES[count.side]
    pooled = g < WIDTH and tasks == 1 < context.m and not count.groups
    passes = context.m * (g / WIDTH if pooled else -(-g // WIDTH))  # a sort costs about four
    sorts = n > 2 * size and (passes - 4) * n * (size + 2) > _SORT_OVERHEAD
    reach, fits = [np.zeros((tasks, lanes.padded(size)), tokens.dtype) for _ in range(2)]
    radius, scores = np.zeros(tasks), np.zeros((tasks, n), tokens.dtype)
    peers, weights = np.zeros((len(context.queries), 2), np.intp), scores + 1
    peers[:, 1], starts, sums = n, [], np.empty((0, 0))
    if sorts:
        nobody = context._replace(queries=np.zeros((tasks, size - 2), tokens.dtype), m=1)
        beta = residuals(network, nobody, np.arange(tasks), np.zeros((1, 1)), side)
        fits[:, :size] = beta[:, :size, 0]
    if sorts or g > WIDTH:  # fewer candidates need no series, and so no bounds
        _measure(tokens, reach, fits, radius, scores, side)
    if sorts or count.groups or count.weights is not None:
        order = scores.argsort()
        if count.groups:
            of_tokens, of_queries = (codes.numpy(force=True).ravel() for codes in count.groups)
            order = np.take_along_axis(order, np.argsort(of_tokens[order], kind="stable"), 1)
            codes = of_tokens[order[0]]
            starts = np.unique(codes, return_index=True)[1].tolist()
            peers = np.stack([codes.searchsorted(of_queries, end) for end in ("left", "right")], 1)
        if count.weights is not None:
            weights = count.weights.double().numpy(force=True)[order]
            # Each group's sum starts afresh, so that a light group keeps its digits.
            sums = np.hstack([part.cumsum(1) for part in np.hsplit(weights, starts)])
        order += np.arange(0, tasks * n, n)[:, None]
        tokens[:], scores = tokens.reshape(-1, size).take(order, 0), scores.take(order)
    return Sorting(context, sorts, pooled, side, reach, fits, radius, scores, peers, weights, sums)


@kernel
def _measure(data: Array, reach: Array, fits: Array, radius: Array, out: Array, side: int) -> None:
    """Fill in `reach` and `radius`, and put the tokens' scores in `out`."""
    (tasks, n, size), largest = data.shape, np.finfo(out.dtype).max
    for task in range(tasks):
        for j in range(0, size, WIDTH):
            most = splat(data, 0)
            for i in range(n):
                most = maximum(most, abs(load(data[task], i, j)))
            store(reach, task, j, most)
        longest = reach.dtype.type(0)
        for i in range(n):
            square = terms = splat(data, 0)
            for j in range(0, size, WIDTH):
                token = lanes.join(load(data[task], i, j), 0, size - j)
                share = maximum(abs(token) / load(reach, task, j), 0)  # NaN gives 0
                square, terms = fma(share, share, square), fma(token, load(fits, task, j), terms)
            longest, residual = max(longest, lanes.lane_sum(square)), lanes.lane_sum(terms)
            # Even a score that overflows must be under an infinite limit.
            out[task, i] = np.fmin(residual if side else abs(residual), largest)
        radius[task] = sqrt(longest)


@device
def weight_before(sorting: Sorting, query: int, token: int) -> float:
    task, earlier = query // sorting.context.m, token - sorting.peers[query, 0]
    return sorting.running[task, token - 1] if earlier and len(sorting.running) else earlier


@device
def largest_residual(sorting: Sorting, task: int, beta: Array, at: int, gain: Any) -> Any:
    """A bound over the tokens on |(β − gain·fit)·(t_i, 1)|, by Cauchy–Schwarz, for lanes of β."""
    square = gain * 0 + 1e-36  # more than the squares lose if they underflow
    for j, reach in enumerate(sorting.reach[task, : len(beta) - 1]):
        gap = fma(gain, -sorting.fits[task, j], load(beta, j, at))
        term = fma(abs(load(beta, j, at)), _BLUR, abs(gap)) * reach
        square = fma(term, term, square)
    return sqrt(square) * sorting.radius[task]


@device
def find_bands(
    bands: Array, beta: Array, slack: Any, in_cells: bool, sorting: Sorting, query: int
) -> Any:
    """Fill `bands` with where each begins and ends, for so many lanes of β. β is lost.

    The bands hold at those points, or in the cell from each to the next, if no score can gain more
    than `slack` on R_N. Returns how far a residual can stray from its multiple of the sorted fit.
    """
    task, label, own = query // sorting.context.m, len(beta) - 3, load(beta, len(beta) - 1, 0)
    gain = maximum(load(beta, label, 0) / sorting.fits[task, label], 1e-30)  # the labels cancel
    stray = largest_residual(sorting, task, beta, 0, gain)
    score = own if sorting.side else abs(own)
    low = maximum((score - stray - slack) / gain, -np.inf)  # NaN decides nothing
    high = minimum((score + stray + slack) / gain, np.inf)
    if in_cells:
        low, high = minimum(low, following(low)), maximum(high, following(high))
        if not sorting.side:  # R_N is 0 somewhere in a cell where r_N changes sign
            low = lanes.if_below(own * following(own), 0, 0, low)
    store(beta, 0, 0, low)
    store(beta, 1, 0, high)
    begin, end = sorting.peers[query]
    bands[:], left, scores = begin, end - begin, sorting.scores[task]
    while left:  # all the bisections side by side, with no branch to guess
        step, left = (left + 1) // 2, left // 2
        for k, band in enumerate(bands):
            for edge in range(2):
                band[edge] += step * (scores[np.uintp(band[edge] + step - 1)] < beta[edge, k])
    return stray
