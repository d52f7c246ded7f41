"""Ridge regression by a QR factorisation, which keeps its accuracy on awkward columns."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

_COLLINEAR = 1e-12  # a column with less than this share of its length to itself is rounding error
_ROUNDING = 1e-11  # of the labels' spread and of the distance from their centre


class RidgeFit(NamedTuple):
    """A fitted ridge model. An intercept is a last, unpenalised column of ones."""

    x_centre: np.ndarray
    y_centre: float
    spread: float  # the largest centred label
    triangle: np.ndarray  # R, with RᵀR = XᵀX + λI
    weights: np.ndarray

    def centred_prediction(self, x: np.ndarray) -> np.ndarray:
        """ŷ − y_centre, [m]."""
        return self._design(x) @ self.weights

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Rows u such that u_i·u_j = x_iᵀ(XᵀX + λI)⁻¹x_j."""
        design = self._design(x).T
        return solve_triangular(self.triangle, design, "T", overwrite_b=True, check_finite=False).T

    def rounding(self, centred: np.ndarray) -> np.ndarray:
        """A bound on the rounding error of centred labels: closer scores count as tied."""
        return _ROUNDING * (self.spread + np.abs(centred))

    def label_ends(self, centred: np.ndarray) -> np.ndarray:
        """Centred lower and upper ends, [2, pieces], as labels rounded outward."""
        return self.y_centre + (centred + [[-1], [1]] * self.rounding(centred))

    def _design(self, x: np.ndarray) -> np.ndarray:
        design = np.ones((len(x), len(self.triangle)))
        np.subtract(x, self.x_centre, out=design[:, : x.shape[1]])
        return design


def fit_ridge(
    x: np.ndarray, y: np.ndarray, penalty: float, fit_intercept: bool
) -> tuple[RidgeFit, np.ndarray, np.ndarray]:
    """Minimise |y − Xw − b|² + λ|w|². Returns the fit, its residuals and the whitened rows.

    This is least squares on [X; √λ I] = QR. The normal equations would square the condition number,
    and an SVD would lose a column in small units beside one in large units.
    """
    if not isinstance(penalty, Real) or not 0 <= float(penalty) < math.inf:
        raise ValueError(f"penalty must be a finite number, 0 or more, not {penalty!r}")
    n, d = x.shape
    x_centre, y_centre = (_mean(x), float(_mean(y))) if fit_intercept else (np.zeros(d), 0.0)
    labels = np.concatenate([y - y_centre, np.zeros(d)])[:, None]

    columns = d + bool(fit_intercept)
    stacked = np.zeros((n + d, columns), order="F")
    np.subtract(x, x_centre, out=stacked[:n, :d])
    stacked[:n, d:] = 1
    np.fill_diagonal(stacked[n:], math.sqrt(penalty))
    reflectors, tau, *_ = lapack.dgeqrf(stacked, lwork=64 * columns, overwrite_a=True)
    triangle = np.triu(reflectors[:columns])
    _check_rank(triangle, d, penalty)

    rotated = lapack.dormqr("L", "T", reflectors, tau, labels, 1)[0]
    weights = solve_triangular(triangle, rotated[:columns, 0], check_finite=False)
    # When ridge nearly interpolates, y − ŷ and X R⁻¹ lose their digits to cancellation. Q has both.
    rotated[:columns] = 0
    residuals = lapack.dormqr("L", "N", reflectors, tau, rotated, 1)[0][:n, 0]
    whitened = lapack.dorgqr(reflectors, tau, lwork=64 * columns, overwrite_a=True)[0][:n]
    return (
        RidgeFit(x_centre, y_centre, np.abs(labels).max(), triangle, weights),
        residuals,
        whitened,
    )


def _check_rank(triangle: np.ndarray, d: int, penalty: float) -> None:
    size = np.abs(triangle)
    if len(lost := np.flatnonzero(~(size.diagonal() > _COLLINEAR * size.max(0)))):
        name = f"column {lost[0]} of X" if lost[0] < d else "the intercept"
        raise ValueError(
            f"{name} is constant or a combination of other columns, and penalty={penalty} is"
            " too small at the columns' scale to settle its weight: raise the penalty"
        )


def _mean(values: np.ndarray) -> np.ndarray:
    # Subtracting one row first makes the mean of a constant exactly that constant.
    return values[0] + (values - values[0]).mean(0)
