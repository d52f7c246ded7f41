"""From the signed score's ranks to a distribution function that never falls."""

import numpy as np

_QUANTILES = np.linspace(0, 1, 9)
_BEYOND = np.array([0.25, 2, 1e3])  # in ranges of the labels


def guard_candidates(y: np.ndarray) -> np.ndarray:
    """A few candidates over the whole line, to rank beside the thresholds.

    For a row far from the training rows, the rank can turn back beyond the thresholds, which the
    bounds take into account.
    """
    with np.errstate(over="ignore"):
        reach = np.ptp(y) * _BEYOND
        guards = np.concatenate([y.min() - reach, np.quantile(y, _QUANTILES), y.max() + reach])
    return guards[np.isfinite(guards)]


def make_monotone(shares: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Estimates of P(y ≤ z) at the candidates z, both [m, g], made to rise with z.

    Where they waver, this takes the value nearest to ½. So does a bound, by holding its whole set.
    """
    order = np.argsort(z, axis=1)
    rising = np.take_along_axis(shares, order, axis=1)
    most_before = np.maximum.accumulate(rising, axis=1)
    least_after = np.minimum.accumulate(rising[:, ::-1], axis=1)[:, ::-1]
    result = np.empty_like(shares)
    np.put_along_axis(result, order, np.clip(0.5, least_after, most_before), axis=1)
    return result
