"""Numba kernels that compare a query's ridge residual e with the rows' residuals r_i − g_i e.

Row i *counts* when its score is below the query's, and a candidate is in the set when fewer than k
rows count. Signed scores count from e > r_i/(1+g_i) on, and never if g_i ≤ −1. So do absolute
scores, for r_i ≥ 0 and e ≥ 0, except that a row with g_i > 1 stops counting at e = r_i/(g_i−1).
"""

import numba
import numpy as np

from icl_cp_kernels.caching import cached

# Only the order of a sum is left to the compiler: the comparisons rely on infinities.
_kernel = numba.njit(nogil=True, error_model="numpy")
_summing_kernel = numba.njit(nogil=True, fastmath={"reassoc", "contract"})


@cached
@_kernel
def upper_ends(
    scores: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    reach: np.ndarray,
    max_ranks: np.ndarray,
    absolute: bool,
    ends: np.ndarray,
) -> list[tuple[int, int, float, float]]:
    """Fill `ends` [m, levels] with the e at which each set first ends, going up.

    `scores` are the r_i in rising order, g_i = rows[i]·query, and reach[query] ≥ every |g_i|.
    `max_ranks` rise and are at most n. Returns the pieces beyond the ends, which only absolute
    scores have, as (query, level, lower, upper).
    """
    starts, stops = np.empty(len(scores)), np.empty(len(scores))
    skipped = np.empty(len(max_ranks), np.int64)
    islands = [(0, 0, 0.0, 0.0) for _ in range(0)]
    for query in range(len(queries)):
        started = stopped = seen = 0
        for level, k in enumerate(max_ranks):
            first, last = _window(scores, k, reach[query])
            for i in range(max(first, seen), last):
                r, g = scores[i], _dot(rows, i, queries, query)
                if g <= -1 or (absolute and g >= 1 and r == 0):
                    starts[started] = np.inf
                else:
                    starts[started] = r / (1 + g)
                    if absolute and g > 1:
                        stops[stopped] = r / (g - 1)
                        stopped += 1
                started += 1
            seen = last
            skipped[level] = seen - started
        _sort(starts, started)
        _sort(stops, stopped)
        for level, k in enumerate(max_ranks):
            # Once j rows have stopped, it takes k + j starts to end the set. Stops imply that
            # the reach is above 1, so that no row was skipped.
            upper = ends[query, level] = starts[k - 1 - skipped[level]]
            detached, lower = False, 0.0
            for j in range(stopped):
                end = starts[k + j] if k + j < started else np.inf
                if end < stops[j]:
                    continue
                if stops[j] > upper:
                    if detached:
                        islands.append((query, level, lower, upper))
                    detached, lower = True, stops[j]
                upper = end
                if not detached:
                    ends[query, level] = upper
            if detached:
                islands.append((query, level, lower, upper))
    return islands


@cached
@_kernel
def count_ranks(
    residuals: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    errors: np.ndarray,
    slack: np.ndarray,
    absolute: bool,
    ranks: np.ndarray,
) -> None:
    """Fill `ranks` [m, g] for the query residuals `errors`. Scores within `slack` are tied.

    A signed rank is the larger of the two tails' ranks.
    """
    pull = np.empty(len(residuals))
    for query in range(len(queries)):
        for i in range(len(pull)):
            pull[i] = _dot(rows, i, queries, query)
        for candidate in range(errors.shape[1]):
            e, tie = errors[query, candidate], slack[query, candidate]
            below = above = 0
            for i in range(len(pull)):
                moved = residuals[i] - pull[i] * e
                if absolute:
                    below += abs(moved) < abs(e) - tie
                else:
                    below += (pull[i] > -1) & (moved < e - tie)
                    above += (pull[i] > -1) & (moved > e + tie)
            ranks[query, candidate] = 1 + max(below, above)


@cached
@_kernel
def _window(scores: np.ndarray, k: int, reach: float) -> tuple[int, int]:
    """The range of rows that can supply the k-th smallest r_i/(1+g_i) when |g_i| ≤ reach."""
    if not reach < 1:
        return 0, len(scores)
    ratio = (1 + reach) / (1 - reach)
    near, far = scores[k - 1] / ratio, scores[k - 1] * ratio
    first, last = k - 1, k
    while first > 0 and scores[first - 1] > min(near, far):
        first -= 1
    while last < len(scores) and scores[last] < max(near, far):
        last += 1
    return first, last


@cached
@_summing_kernel
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    total = 0.0
    for column in range(left.shape[1]):
        total += left[i, column] * right[j, column]
    return total


@cached
@_kernel
def _sort(values: np.ndarray, count: int) -> None:
    """Sort values[:count]. They usually come nearly in order, where insertion beats a quicksort."""
    moves = 0
    for i in range(1, count):
        value, slot = values[i], i
        while slot > 0 and values[slot - 1] > value:
            values[slot] = values[slot - 1]
            slot -= 1
        values[slot] = value
        moves += i - slot
        if moves > 32 * i:
            values[:count].sort()
            return
