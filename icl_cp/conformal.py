"""From ranks to p-values, sets and intervals.

With n rows and N = n+1, a candidate's rank is 1 + #{i ≤ n : R_i < R_N}, its p-value is
(N + 1 − rank)/N, and the set at level 1−α is {z : rank ≤ ⌈(1−α)N⌉}.
"""

import math
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from icl_cp_kernels import Sets


def exact_level(confidence_level: float | Fraction) -> Fraction:
    """The fraction that a level stands for: 9/10 for 0.9, and 3/10 for 1 − 0.7."""
    level: Any = confidence_level
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        shown = level if isinstance(level, Real) else repr(level)
        raise ValueError(
            f"confidence_level must lie strictly between 0 and 1, such as 0.9 for 90%, not {shown}"
        )
    written = Fraction(str(level))
    simple = written.limit_denominator(10**6)
    return simple if 0 < simple < 1 and abs(simple - written) < 1e-15 else written


def max_rank(confidence_level: float | Fraction, n: int, tails: int = 1) -> int:
    """⌈(1 − α/tails)(n+1)⌉, the largest rank in the set. Above n, the set is the whole line."""
    alpha = 1 - exact_level(confidence_level)
    return math.ceil((1 - alpha / tails) * (n + 1))


def scores_needed(confidence_level: float | Fraction, tails: int = 1) -> int:
    """The smallest n for which max_rank is at most n."""
    return math.ceil(tails / (1 - exact_level(confidence_level))) - 1


def p_values(ranks: Any, n: int) -> np.ndarray:
    """(N + 1 − rank)/N for an array or tensor of ranks. A set holds the z with p > α."""
    return (n + 2 - _to_numpy(ranks)) / (n + 1)


def grid_intervals(ranks: Any, z: Any, confidence_level: float, n: int) -> np.ndarray:
    """Intervals [..., m, 2] from ranks [..., m, g] at the candidates z, [g] or [..., m, g].

    An end is the first candidate beyond all that are kept, so rounding to the grid loses no
    coverage. It is infinite if the set reaches the grid's end, and NaN if no candidate is kept.
    """
    kept = _to_numpy(ranks) <= max_rank(confidence_level, n)
    grid = np.broadcast_to(_to_numpy(z).astype(np.float64), kept.shape)
    first = grid.min(-1, where=kept, initial=np.inf, keepdims=True)
    last = grid.max(-1, where=kept, initial=-np.inf, keepdims=True)
    lower = grid.max(-1, where=grid < first, initial=-np.inf)
    upper = grid.min(-1, where=grid > last, initial=np.inf)
    return np.where(kept.any(-1, keepdims=True), np.stack([lower, upper], -1), np.nan)


def hulls(sets: "Sets", levels: int) -> np.ndarray:
    """The smallest interval that holds each set, [rows, 2, levels]. An empty set gives NaN."""
    lower, upper = np.full((2, sets.prediction.size * levels), np.nan)
    owner = sets.row.astype(np.intp) * levels + sets.level
    np.fmin.at(lower, owner, sets.lower)
    np.fmax.at(upper, owner, sets.upper)
    shape = (sets.prediction.size, levels)
    return np.stack([lower.reshape(shape), upper.reshape(shape)], axis=1)


def pieces(sets: "Sets", levels: int) -> list[list[np.ndarray]]:
    """For each row and level, the set's disjoint intervals in rising order, [pieces, 2]."""
    owner = sets.row.astype(np.intp) * levels + sets.level
    order = np.lexsort((sets.lower, owner))
    ends = np.column_stack([sets.lower, sets.upper])[order]
    parts = np.split(ends, np.searchsorted(owner[order], range(1, sets.prediction.size * levels)))
    return [parts[row * levels : (row + 1) * levels] for row in range(sets.prediction.size)]


def _to_numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
