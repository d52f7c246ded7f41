"""Margins whose sets are known exactly. The CPU's search and the GPU's must both find them."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

GRID = np.array([1.0, 2, 2, *range(3, 13)])
CENTER = 5.0
tl = np  # `compute_point` also runs as device code, where this is `triton.language`


class Margin(NamedTuple):
    """The coefficients of `compute_point`. Its terms are in the distance from `location`."""

    constant: float = 0
    linear: float = 0
    quadratic: float = 0
    absolute: float = 0
    cosine: float = 0
    step: float = 0
    saturating: float = 0  # of the residual, 3·tanh(10⁴·distance), whose size adds to the margin
    location: float = 0
    maximum: float = math.inf
    prediction: float = 0
    stale_at: float = -1  # the candidate whose margin has the wrong sign unless it is exact


def compute_point(z, margin, exact):
    """Return the residual and the margin."""
    distance = z - margin.location
    decay = tl.exp(-2e4 * tl.abs(distance))
    residual = margin.saturating * tl.where(distance < 0, -3.0, 3.0) * (1 - decay) / (1 + decay)
    value = margin.constant + (margin.linear + margin.quadratic * distance) * distance
    value += margin.absolute * tl.abs(distance) + margin.cosine * tl.cos(3.141592653589793 * z)
    value += tl.where(distance < 0, 0.0, margin.step) + tl.abs(residual)
    value = tl.minimum(value, margin.maximum)
    return residual, tl.where(exact, value, tl.where(z == margin.stale_at, -value, value))


_HALF_WIDTH = math.atanh(1 / 3) / 1e4
_CASES = {
    "interval": (Margin(-2, quadratic=1, location=5), [[5 - 2**0.5, 5 + 2**0.5]]),
    "two rays": (
        Margin(2, quadratic=-1, location=5),
        [[-np.inf, 5 - 2**0.5], [5 + 2**0.5, np.inf]],
    ),
    "near miss": (Margin(-0.02, absolute=1, location=4.3), [[4.28, 4.32]]),
    "jump": (Margin(-5.7, linear=1, step=1e6, location=3.3), [[-np.inf, 3.3]]),
    "pieces past the fourth are joined": (
        Margin(cosine=1),
        [[-np.inf, 1.5], [2.5, 3.5], [4.5, 5.5], [6.5, 11.5]],
    ),
    "whole line": (Margin(-np.inf), [[-np.inf, np.inf]]),
    "empty": (Margin(linear=1), np.empty((0, 2))),
    "root of the residual": (
        Margin(-1, saturating=1, location=4.3),
        [[4.3 - _HALF_WIDTH, 4.3 + _HALF_WIDTH]],
    ),
    "prediction of the best head": (
        Margin(-1, absolute=100, location=6.3, maximum=5, prediction=6.301),
        [[6.29, 6.31]],
    ),
    "stale threshold": (Margin(-1.5, absolute=1, location=5, stale_at=7), [[3.5, 6.5]]),
}
each_analytic_set = pytest.mark.parametrize(("margin", "pieces"), _CASES.values(), ids=_CASES)


def assert_ends(found, margin, pieces):
    """`found` [MAX_PIECES, 2] holds `pieces`, rounded outward, and then NaN."""
    assert np.isnan(found[len(pieces) :]).all()
    found = found[: len(pieces)]
    assert_allclose(found, pieces, atol=4e-11 if margin.saturating else 2e-7, rtol=0)
    assert (found * [-1, 1] >= np.multiply(pieces, [-1, 1]) - 1e-13).all()
