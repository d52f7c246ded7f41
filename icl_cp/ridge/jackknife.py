"""Jackknife+ ridge (Barber, Candès, Ramdas and Tibshirani 2021): the practitioner's baseline."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from ..conformal import max_rank

PENALTIES = np.logspace(-2, 3, 12)
_CHUNK_ELEMENTS = 2**22  # new rows × training rows held at a time


def jackknife_plus(
    x: np.ndarray, y: np.ndarray, x_new: np.ndarray, confidence_level: float = 0.9
) -> np.ndarray:
    """Intervals [m, 2] from x [n, d], y [n] and x_new [m, d], with no refit.

    The columns are standardised, and the penalty is the one of least leave-one-out error. With a
    fixed scale and penalty, jackknife+ guarantees 1−2α and usually covers about 1−α. Here both
    are chosen once, on all n rows, as is common practice; the proof does not extend to that.
    """
    n, rank = len(y), max_rank(confidence_level, len(y))
    if rank > n or n < 2:
        return np.tile([-np.inf, np.inf], (len(x_new), 1))
    x, y, x_new = (np.asarray(values, np.float64) for values in (x, y, x_new))
    scaler = StandardScaler().fit(x)
    u, s, vt = np.linalg.svd(scaler.transform(x), full_matrices=False)
    centred = y - y.mean()
    projected = u.T @ centred

    shrinkage = s[:, None] ** 2 / (s[:, None] ** 2 + PENALTIES)  # [len(s), penalties]
    leverage = 1 / n + u**2 @ shrinkage
    left_out = (centred[:, None] - u @ (shrinkage * projected[:, None])) / (1 - leverage)
    best = np.square(left_out).sum(axis=0).argmin()
    residuals = left_out[:, best]

    intervals = np.empty((len(x_new), 2))
    step = max(1, _CHUNK_ELEMENTS // n)
    for start in range(0, len(x_new), step):
        rows = slice(start, start + step)
        weights = scaler.transform(x_new[rows]) @ vt.T * (s / (s**2 + PENALTIES[best]))
        # Leaving row i out moves a prediction by the weight of its label times its residual.
        centres = (weights @ projected)[:, None] - (1 / n + weights @ u.T) * residuals
        intervals[rows, 0] = np.partition(centres - abs(residuals), n - rank)[:, n - rank]
        intervals[rows, 1] = np.partition(centres + abs(residuals), rank - 1)[:, rank - 1]
    return y.mean() + intervals
