"""Scale the columns and remove their skew, by rules symmetric in the N tokens.

The rules are coarse, so that most queries lead to the same scaled training rows and share one
factorisation. They round in a unit from the data, the gap between its two outermost rows, so the
columns' own units do not matter.
"""

from typing import NamedTuple

import numpy as np

from . import heads

# Odd values, so that no tidy table falls on a threshold, where rounding errors would decide.
_SKEWED = 0.7513
_PHASE = 0.3819660112501051
_NEGLIGIBLE = 1e-7
_BINARY_SCALE = 1 / 1.2  # of the gap between a column's two values
_LEAST_SHIFT = 0.04  # in standard deviations
_QUERY_ELEMENTS = 2**15  # queries × columns at a time: few enough to stay in the cache
_DISTANCE_ELEMENTS = 2**22  # queries × rows × columns at a time
_MIN_PRUNED_QUERIES = 8  # for fewer, bounds on the distances cost more than the distances


class Scales(NamedTuple):
    """Each is [frames, d]. A column's even view is log|x − pole|/log_scale, if it has a pole."""

    scale: np.ndarray
    pole: np.ndarray
    log_scale: np.ndarray  # 0 where there is no pole

    def views(self, x: np.ndarray) -> np.ndarray:
        """The plain and the even view of rows x [frames or 1, rows, d]: [2, frames, rows, d]."""
        views = np.empty((2, len(self.scale), *x.shape[1:]))
        views[:] = x / self.scale[:, None]
        frame, column = np.nonzero(self.log_scale)
        values = np.broadcast_to(x, views.shape[1:])[frame, :, column]
        distances = np.abs(values - self.pole[frame, column, None])
        views[1, frame, :, column] = np.log(distances) / self.log_scale[frame, column, None]
        return views


def rebase(x: np.ndarray, x_query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differences from the first row, which keep a column's last bits, in a safe range."""
    size, query_size = np.abs(x).max(0), np.abs(x_query).max(0)
    exponent = np.frexp(np.where(size > 0, np.maximum(size, query_size * 1e-290), query_size))[1]
    x, x_query = np.ldexp(x, -exponent), np.ldexp(x_query, -exponent)
    return x - x[0], x_query - x[0]


def choose_scales(x: np.ndarray, x_query: np.ndarray, sparing: bool = False) -> Scales:
    """For each query, from it and the rows x, both rebased.

    With `sparing`, more queries get the same scales, and only the even view is of use.
    """
    mean = x.mean(0)
    centred = x - mean
    squares = centred**2
    summary = x.min(0), x.max(0), mean, squares.sum(0), np.einsum("ij,ij->j", squares, centred)
    step = max(1, _QUERY_ELEMENTS // x.shape[1])
    parts = [
        _choose(x, centred, squares, summary, x_query[start : start + step], sparing)
        for start in range(0, len(x_query), step)
    ]
    return Scales(*map(np.concatenate, zip(*parts, strict=True)))


def count_repeats(x: np.ndarray, x_query: np.ndarray) -> np.ndarray:
    """For each query, how many of the N tokens repeat another's columns, to three leading bits."""
    if len(x) >= heads.EXACT_TOKENS:  # only an exact kernel can fit every distinct row
        return np.zeros(len(x_query))
    rows = np.ascontiguousarray(np.concatenate([x, x_query]) + 0.0)  # no −0
    codes = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_inverse=True)[1]
    known = np.bincount(codes[: len(x)], minlength=len(rows)) > 0
    fraction, exponent = np.frexp(len(x) - known.sum() + known[codes[len(x) :]])
    return np.ldexp(np.floor(8 * fraction) / 8, exponent)


def _choose(
    x: np.ndarray,
    centred: np.ndarray,
    squares: np.ndarray,
    summary: tuple[np.ndarray, ...],
    query: np.ndarray,
    sparing: bool,
) -> Scales:
    n, tokens = len(x), len(x) + 1
    low, high, train_mean, second, third = summary
    low, high = np.minimum(low, query), np.maximum(high, query)
    span = np.where(high > low, high - low, 1)

    # The N tokens' moments, for each column mapped to [0, 1].
    gap = (query - train_mean) / span
    second, third = second / span / span, third / span / span / span
    mean = (train_mean - low) / span + gap / tokens
    variance = np.where(high > low, second + gap**2 * n / tokens, tokens) / tokens
    third = third + gap**3 * n * (n - 1) / tokens**2 - 3 * gap * second / tokens
    deviation = np.sqrt(variance)
    skew = third / tokens / (variance * deviation)
    binary = variance > mean * (1 - mean) * (1 - _NEGLIGIBLE)

    moved = gap / tokens / variance  # each token's squared distance from the mean, less a constant
    quadratic, linear = 1 / variance / span / span, 2 * moved / span
    own = (gap**2 / variance - 2 * gap * moved).sum(1)
    outer_low, outer_high = _find_outermost(x, centred, squares, query, quadratic, linear, own)
    apart = outer_high - outer_low > _NEGLIGIBLE * span
    unit = np.where(apart, outer_high - outer_low, span)
    # Among more columns than rows, every query would move some scale past a step anyway.
    is_wide = x.shape[1] > (2 if sparing else 1) * tokens
    scale = deviation * span if is_wide else _round(deviation * span, unit, 2)
    scale = np.where(binary, _BINARY_SCALE * span, scale)

    # The shift puts the mean's logarithm midway between those of the two ends.
    right = skew > 0
    near = np.where(right, mean, 1 - mean)
    logged = (np.abs(skew) > _SKEWED) & (near < 0.4871) & ~binary
    near = np.where(logged, near, 0.25)
    shift = np.maximum(near**2 / (1 - 2 * near), _LEAST_SHIFT * deviation)
    step = _round(shift * span / 1.4, unit, 4)
    anchor, end = np.where(right, outer_low, outer_high), np.where(right, low, high)
    steps = np.ceil(np.abs(anchor - end) / step + _PHASE) + 1 - _PHASE
    pole = anchor - np.where(right, steps, -steps) * step
    variation = deviation / (near + np.abs(end - pole) / span)
    log_scale = _round(np.sqrt(np.log1p(variation**2)), 1.0, 2)  # as if the column were lognormal
    scale = np.where(logged & sparing, 1, scale)
    return Scales(scale, np.where(logged, pole, 0), np.where(logged, log_scale, 0))


def _find_outermost(
    x: np.ndarray,
    centred: np.ndarray,
    squares: np.ndarray,
    query: np.ndarray,
    quadratic: np.ndarray,
    linear: np.ndarray,
    query_distances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`_outermost`, where row i is at squaresᵢ·quadratic − centredᵢ·linear for each query.

    The coefficients differ little between queries, so bounds over all of them rule out most rows.
    """
    if len(query) >= _MIN_PRUNED_QUERIES and len(x) > 2:
        linear_bound = np.sqrt(squares @ np.abs(linear).max(0) ** 2 * x.shape[1])  # Cauchy–Schwarz
        second = np.partition(squares @ quadratic.min(0) - linear_bound, -2)[-2]
        cutoff = second - 2 * _NEGLIGIBLE * (1 + abs(second))
        rows = np.flatnonzero(~(squares @ quadratic.max(0) + linear_bound < cutoff))
        if 2 * len(rows) < len(x):
            x, centred, squares = x[rows], centred[rows], squares[rows]
    step, parts = max(1, _DISTANCE_ELEMENTS // x.size), []
    for start in range(0, len(query), step):
        block = slice(start, start + step)
        distances = squares @ quadratic[block].T - centred @ linear[block].T
        parts.append(_outermost(x, query[block], distances.T, query_distances[block]))
    lows, highs = zip(*parts, strict=True)
    return np.concatenate(lows), np.concatenate(highs)


def _outermost(
    x: np.ndarray, query: np.ndarray, distances: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value among the two outermost tokens and their ties."""
    distances = np.column_stack([distances, own])
    second = np.partition(distances, -2)[:, -2:-1]
    of_query, token = np.nonzero(distances >= second - _NEGLIGIBLE * (1 + np.abs(second)))
    values = np.where((token < len(x))[:, None], x[token % len(x)], query[of_query])
    starts = np.searchsorted(of_query, np.arange(len(query)))
    return np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)


def _round(values: np.ndarray, unit: np.ndarray | float, ratio: int) -> np.ndarray:
    """To the nearest of a sequence of multiples of the unit, each `ratio` times the one before."""
    powers = np.rint(np.log(values / unit) / np.log(ratio) - _PHASE)
    return unit * ratio**_PHASE * np.ldexp(1.0, powers.astype(np.intc) * (ratio // 2))
