"""What a gap in a column of numbers is filled with.

The median would move with nearly every query, and give each a training matrix of its own. So a gap
takes the roundest value between the column's quartiles. To ignore the column's units, "roundest"
is judged on a ruler whose marks 0 and 1 are two of its own values. All columns take these from the
same few tokens, the first in lexicographic order, which a query is seldom one of.
"""

import numpy as np

# Keeps the ruler's marks off whole-number data, where rounding would decide which side they fall.
_OFFSET = 1 / np.pi


def fill_values(
    x: np.ndarray, queries: np.ndarray, columns: np.ndarray, keys: np.ndarray, quartiles: np.ndarray
) -> np.ndarray:
    """The fill of these columns for each query, [m, c], given their quartiles [2, m, c].

    The tokens are ordered by the columns `keys`. Each of `columns` has two values in x at least.
    """
    zero, one = _marks(x, queries, columns, keys)
    with np.errstate(all="ignore"):
        unit = np.abs(one - zero)
        mark = _roundest(*((quartiles - zero) / unit + _OFFSET))
        fills = zero + (mark - _OFFSET) * unit
    lower, upper = quartiles
    return np.where((lower < upper) & np.isfinite(fills), fills, lower)


def _marks(
    x: np.ndarray, queries: np.ndarray, columns: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With each query in the order: a column's first value, and the first that differs, [m, c]."""
    values, q = np.ascontiguousarray(x.T[columns]), queries[:, columns]
    known = ~np.isnan(values)
    first = _first_rows(x, known, keys)
    zero = x[first, columns]
    second = _first_rows(x, known & (values != zero[:, None]), keys)
    one = x[second, columns]

    holders, holder_of = np.unique(np.append(first, second), return_inverse=True)
    place = np.argsort(np.lexsort(np.concatenate([x[holders], queries]).T[keys[::-1]]))
    ahead = place[len(holders) :, None] < place[holder_of].reshape(2, 1, -1)
    before_zero, before_one = ahead & ~np.isnan(q)
    new_one = np.where(before_zero, zero, np.where(before_one, q, one))
    return np.where(before_zero, q, zero), np.where(q != zero, new_one, one)


def _first_rows(x: np.ndarray, eligible: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each set of eligible rows [c, n], its first in lexicographic order, with gaps last."""
    rows = np.arange(len(x))
    for key in keys:
        values = np.fmin(x[rows, key], np.inf)
        eligible = eligible & (values == np.where(eligible, values, np.inf).min(1, keepdims=True))
        tied = eligible.any(0)
        rows, eligible = rows[tied], eligible[:, tied]
        if np.count_nonzero(eligible) == len(eligible):
            break
    return rows[eligible.argmax(1)]


def _roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The number between low and high that is a multiple of the largest power of two."""
    step = np.ldexp(1.0, np.frexp(high - low)[1])  # just over the width, so one multiple at most
    coarse, fine = (np.ceil(low / size) * size for size in (step, step / 2))
    return np.where(coarse <= high, coarse, fine)
