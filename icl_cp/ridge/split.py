"""Split conformal sets and ranks, from a ridge fit and its residuals on other rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from icl_cp_kernels import Sets

from .fit import RidgeFit


class SplitRidge(NamedTuple):
    fit: RidgeFit
    scores: np.ndarray  # absolute residuals, in rising order

    def sets(self, x_query: np.ndarray, max_ranks: Sequence[int]) -> Sets:
        """{z : rank ≤ k} for each k, rounded outward."""
        centre = self.fit.centred_prediction(x_query)
        row, level = np.indices((len(x_query), len(max_ranks))).reshape(2, -1)
        half_width = self.scores[np.array(max_ranks, dtype=np.intp)[level] - 1]
        ends = self.fit.label_ends(centre[row] + [[-1], [1]] * half_width)
        return Sets(self.fit.y_centre + centre, row, level, *ends)

    def ranks(self, x_query: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The ranks of the candidates z, [m, g]."""
        centred = z - self.fit.y_centre
        scores: np.ndarray = np.abs(centred - self.fit.centred_prediction(x_query)[:, None])
        return 1 + np.searchsorted(self.scores, scores - self.fit.rounding(centred))
