"""Order statistics of each column over the N tokens, and which columns of numbers are kept."""

import numpy as np

# Values this close, relative to their size, differ only by rounding. It allows for a long sum, or
# for a trip through text of 15 digits.
_ROUNDING = 2.0**-45
_QUARTILES = np.array([[0.25], [0.75]])
_SORTED_ELEMENTS = 2**22


class Numbers:
    """A few of each column's sorted training values: enough to add any one query to them."""

    def __init__(self, x: np.ndarray) -> None:
        self.known = len(x) - np.isnan(x).sum(0)
        joined = np.rint(_QUARTILES * self.known).astype(np.intp)
        alone = np.rint(_QUARTILES * (self.known - 1)).astype(np.intp)
        ends = np.array([[0], [1], [-2], [-1]]) + np.outer([0, 0, 1, 1], self.known)
        values = _order_statistics(x, self.known, np.concatenate([ends, joined - 1, joined, alone]))
        self._ends, self._below, self._above, self._quartiles = np.split(values, [4, 6, 8])
        # A query only adds to a column's variety, so most columns are settled here.
        self._doubtful = np.flatnonzero((self.known < 3) | _all_but_one_equal(self._ends, slack=2))

    def kept(self, queries: np.ndarray, needed: int) -> np.ndarray:
        """[m, columns]: whether `needed` tokens have a value, and not all but one the same.

        A column that singles out one token could explain any label of that token.
        """
        count = self.known + ~np.isnan(queries)
        kept = count >= max(needed, 3)
        if len(self._doubtful):
            q = queries[:, self._doubtful]
            least, second, second_last, last = self._ends[:, self._doubtful]
            low = np.fmin(q, least), _insert(q, least, second, second)
            high = _insert(q, second_last, last, second_last), np.fmax(q, last)
            kept[:, self._doubtful] &= ~_all_but_one_equal(np.stack([*low, *high]))
        return kept

    def quartiles(self, queries: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The lower and upper quartile of these columns with each query included, [2, m, c]."""
        values = self._below, self._above, self._quartiles
        return _insert(queries[:, columns], *(value[:, None, columns] for value in values))


def _order_statistics(x: np.ndarray, known: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each column's known values at these positions in rising order, and ∓∞ beyond them."""
    values, step = np.empty(positions.shape), max(1, _SORTED_ELEMENTS // len(x))
    for start in range(0, x.shape[1], step):
        block = np.s_[:, start : start + step]
        ordered = np.sort(x[block], axis=0)  # NaN sorts last
        values[block] = np.take_along_axis(ordered, positions[block].clip(0, len(x) - 1), axis=0)
    return np.where(positions < 0, -np.inf, np.where(positions < known, values, np.inf))


def _insert(q: np.ndarray, below: np.ndarray, above: np.ndarray, without: np.ndarray) -> np.ndarray:
    """The kth smallest value once q is added, from the (k−1)th and the kth before."""
    return np.where(np.isnan(q), without, np.clip(q, below, above))


def _all_but_one_equal(ends: np.ndarray, slack: int = 1) -> np.ndarray:
    """From each column's two smallest and two largest values in rising order, [4, ...]."""
    low, high = ends[:2], ends[2:]  # without the largest, and without the smallest
    with np.errstate(over="ignore", invalid="ignore"):
        return (high - low <= slack * _ROUNDING * np.maximum(np.abs(low), np.abs(high))).any(0)
