"""The ridge baselines: exact full conformal prediction, and split conformal prediction."""

import math
from numbers import Integral, Real
from typing import Literal

import numpy as np

from ..frame.cells import Table
from ..ridge import ExactRidge, fit_ridge
from ..ridge.fit import RidgeFit
from ..ridge.split import SplitRidge
from .base import Batch, ConformalRegressor, Queries
from .inputs import check_numbers
from .solvers import ByRanks


class RidgeConformalRegressor(ConformalRegressor):
    """Exact full conformal prediction with ridge regression.

    Args:
        penalty: λ in |y − Xw − b|² + λ|w|², on the columns as given. Choosing it from the
            training rows voids the guarantee.
        fit_intercept: fit an unpenalised b.
        residual: "absolute" ranks |y − ŷ|. "signed" ranks y − ŷ and spends α/2 on each tail,
            which suits skewed noise and needs twice the rows.
    """

    def __init__(
        self,
        penalty: float = 1.0,
        fit_intercept: bool = True,
        residual: Literal["absolute", "signed"] = "absolute",
    ) -> None:
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.residual = residual

    def _fit(self, table: Table, y: np.ndarray) -> tuple[int, int]:
        if self.residual not in ("absolute", "signed"):
            raise ValueError(f"residual must be 'absolute' or 'signed', not {self.residual!r}")
        absolute = self.residual == "absolute"
        self.ridge_ = ExactRidge(
            check_numbers(table), y, self.penalty, self.fit_intercept, absolute
        )
        return len(y), 1 if absolute else 2

    def _batches(self, queries: Queries) -> list[Batch]:
        solver = ByRanks(self.ridge_, self.n_scores_)
        return _one_batch(queries, solver)


class SplitRidgeConformalRegressor(ConformalRegressor):
    """Split conformal prediction: ridge on some rows, absolute residuals on the others.

    Args:
        penalty: λ in |y − Xw − b|² + λ|w|², on the columns as given.
        fit_intercept: fit an unpenalised b.
        calibration_fraction: the share of rows kept for residuals, rounded up.
        random_state: picks the split, which does not depend on the rows' order. None draws a new
            split at each fit.

    Attributes:
        calibration_rows_: the positions of the rows kept for residuals.
        scores_: their absolute residuals, in rising order.
    """

    ridge_: RidgeFit
    scores_: np.ndarray

    def __init__(
        self,
        penalty: float = 1.0,
        fit_intercept: bool = True,
        calibration_fraction: float = 0.5,
        random_state: int | None = 0,
    ) -> None:
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.calibration_fraction = calibration_fraction
        self.random_state = random_state

    def _fit(self, table: Table, y: np.ndarray) -> tuple[int, int]:
        fraction, seed = self.calibration_fraction, self.random_state
        if not isinstance(fraction, Real) or not 0 < fraction < 1:
            raise ValueError(f"calibration_fraction must lie between 0 and 1, not {fraction!r}")
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise ValueError(f"random_state must be None or an integer, 0 or more, not {seed!r}")
        x = check_numbers(table)
        held, rest = np.split(_shuffle(x, y, seed), [self._scores_from(len(y))])
        fit = self.ridge_ = fit_ridge(x[rest], y[rest], self.penalty, self.fit_intercept)[0]
        self.calibration_rows_ = np.sort(held)
        self.scores_ = np.sort(np.abs(y[held] - fit.y_centre - fit.centred_prediction(x[held])))
        return len(held), 1

    def _batches(self, queries: Queries) -> list[Batch]:
        solver = ByRanks(SplitRidge(self.ridge_, self.scores_), self.n_scores_)
        return _one_batch(queries, solver)

    def _scores_from(self, rows: int) -> int:
        return min(math.ceil(round(self.calibration_fraction * rows, 6)), rows - 1)

    def _rows_for(self, scores: int) -> int:
        return max(math.floor(round((scores - 1) / self.calibration_fraction, 6)), scores) + 1


def _one_batch(queries: Queries, solver: ByRanks) -> list[Batch]:
    x = check_numbers(queries.table)
    return [Batch(np.arange(len(x)), x, solver)]


def _shuffle(x: np.ndarray, y: np.ndarray, seed: int | None) -> np.ndarray:
    """The rows' positions in a random order that ignores their given order, units and offsets."""
    mix = np.random.default_rng(0).random(x.shape[1])
    order = np.lexsort((_to_unit_range(x) @ mix, y))
    if seed is None:
        return np.random.default_rng().permutation(order)
    # A fixed shuffle of sorted rows would hold out the same order statistics of every data set,
    # and bias the coverage. Some digits of the labels in the seed make it a new shuffle each time.
    digits = (_to_unit_range(y)[order[:: len(y) // 32 + 1]] * 1000 * math.pi).astype(int)
    return np.random.default_rng([seed, *digits]).permutation(order)


def _to_unit_range(values: np.ndarray) -> np.ndarray:
    span = np.ptp(values, axis=0)
    return (values - values.min(0)) / np.where(span > 0, span, 1)
