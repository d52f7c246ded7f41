"""Full conformal ridge with no grid and no refitting.

Let ridge on the n rows have residuals r_i and predict μ at the query x, and let
M = (XᵀX + λI)⁻¹. Adding the row (x, z) gives the query the residual e = (z − μ)/(1 + xᵀMx), and
row i the residual r_i − g_i e with g_i = x_iᵀMx. All are affine in z, so the set's ends are
among the points where two of them cross.
"""

from collections.abc import Sequence

import numpy as np

from icl_cp_kernels import Sets
from icl_cp_kernels.threads import run_in_threads

from . import sweep
from .fit import fit_ridge


class ExactRidge:
    """The sets and ranks of refitting at each candidate, for absolute or signed scores."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, penalty: float, fit_intercept: bool, absolute: bool
    ) -> None:
        self.fit, residuals, rows = fit_ridge(x, y, penalty, fit_intercept)
        self.absolute = absolute
        # |r − g e| is unchanged when r and g both change sign, so absolute scores can have r ≥ 0.
        signs = np.where(absolute & (residuals < 0), -1.0, 1.0)
        order = np.argsort(signs * residuals)
        self.scores = (signs * residuals)[order]
        self.rows = np.ascontiguousarray(rows[order])
        self.rows *= signs[order, None]
        self.max_leverage = _squared_lengths(self.rows).max()
        # The lower ends are the upper ends of the mirrored problem, e → −e.
        self.mirrored = (self.scores, self.rows)
        if not absolute:
            self.mirrored = (-self.scores[::-1], self.rows[::-1].copy())

    def sets(self, x_query: np.ndarray, max_ranks: Sequence[int]) -> Sets:
        """{z : rank ≤ k} for each k from 1 to n, in rising order, rounded outward."""
        centre, queries, leverage = self._project(x_query)
        ranks = np.array(max_ranks, dtype=np.int64)
        reach = np.sqrt(leverage * self.max_leverage) * (1 + 1e-9)  # Cauchy–Schwarz
        mirrored = -queries if self.absolute else queries
        upper, above = self._side(self.scores, self.rows, queries, reach, ranks)
        lower, below = self._side(*self.mirrored, mirrored, reach, ranks)
        row, level = np.indices(upper.shape).reshape(2, -1)
        table = np.column_stack([row, level, -lower.ravel(), upper.ravel()])
        if len(above) or len(below):
            table = np.concatenate([table, above, below[:, [0, 1, 3, 2]] * [1, 1, -1, -1]])
            table = table[np.lexsort(table.T[2::-1])]
            row, level = table.T[:2].astype(np.intp)
        ends = self.fit.label_ends(centre[row] + (1 + leverage[row]) * table.T[2:])
        return Sets(self.fit.y_centre + centre, row, level, *ends)

    def ranks(self, x_query: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The ranks of the candidates z, [m, g]."""
        centre, queries, leverage = self._project(x_query)
        centred, stretch = z - self.fit.y_centre, 1 + leverage[:, None]
        errors = np.ascontiguousarray((centred - centre[:, None]) / stretch)
        slack = np.ascontiguousarray(self.fit.rounding(centred) / stretch)
        ranks = np.empty(z.shape, np.int32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            per_query = queries[part], errors[part], slack[part]
            sweep.count_ranks(self.scores, self.rows, *per_query, self.absolute, ranks[part])

        run_in_threads(work, len(z), 2 * self.rows.size + 4 * len(self.rows) * z.shape[1])
        return ranks

    def _project(self, x_query: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centred μ, the whitened queries and xᵀMx."""
        queries = np.ascontiguousarray(self.fit.whiten(x_query))
        leverage = _squared_lengths(queries)
        if not np.isfinite(leverage).all():
            raise OverflowError("a row of X lies too far from the training rows for float64")
        return self.fit.centred_prediction(x_query), queries, leverage

    def _side(
        self,
        scores: np.ndarray,
        rows: np.ndarray,
        queries: np.ndarray,
        reach: np.ndarray,
        ranks: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends [m, levels] and the further pieces [pieces, 4] of `sweep.upper_ends`."""
        ends = np.empty((len(queries), len(ranks)))
        islands: list[tuple[float, ...]] = []

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            found = sweep.upper_ends(
                scores, rows, queries[part], reach[part], ranks, self.absolute, ends[part]
            )
            islands.extend([(start + query, *rest) for query, *rest in found])

        run_in_threads(work, len(queries), 2 * rows.size * len(ranks))
        return ends, np.array(islands).reshape(-1, 4)


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
