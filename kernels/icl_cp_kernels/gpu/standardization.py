"""Device code: standardise a row of E over the N tokens.

That rotates the row by an angle θ, with tan θ = (query's value − context mean)/√(N·context
variance). The context's entries become a·u − b and the query's becomes q, where

    a = √(N/n)·cos θ/std(u)        b = sin θ/√n        q = √n·sin θ.

A value's *position* is t = tan(θ/2), which maps the whole line to [−1, 1]. In a row that is not
standardised, the position is the value itself, a = 1, b = 0 and q = t.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import sys
from typing import Any, NamedTuple

import triton
import triton.language as tl

from .layout import MAX_ABS, MEAN, ORIGIN

SMALLEST_NORMAL = tl.constexpr(sys.float_info.min)


class RowStatistics(NamedTuple):
    """Pointers to the statistics of one row or of a vector of rows, and the context's length.

    Each use loads what it needs, since values that live across the network would spill registers.
    """

    origin_ptr: Any
    mean_ptr: Any
    max_abs_ptr: Any
    mean_square_ptr: Any  # Σu²/N, on the diagonal of `gram`
    n: Any


@triton.jit
def is_standardized(row, d, standardize_x, standardize_y):
    return tl.where(row < d, standardize_x, tl.where(row == d, standardize_y, 0)) != 0


@triton.jit
def locate_statistics(statistics_ptr, gram_ptr, row, n, SIZE: tl.constexpr):
    """Return the `RowStatistics` of some rows, from pointers to one task's buffers."""
    statistics_ptr += row
    return RowStatistics(
        statistics_ptr + ORIGIN * SIZE,
        statistics_ptr + MEAN * SIZE,
        statistics_ptr + MAX_ABS * SIZE,
        gram_ptr + row * (SIZE + 1),
        n,
    )


@triton.jit
def compute_position(value, statistics, standardize):
    """Return t, in the type of `value`. `standardize` is one flag for all of its entries."""
    position = value
    if standardize:
        n = statistics.n.to(value.dtype)
        unit = tl.sqrt(tl.load(statistics.mean_square_ptr) / n) * (n + 1)  # √N·std(u)
        unit = tl.maximum(unit.to(tl.float64) * tl.load(statistics.max_abs_ptr), SMALLEST_NORMAL)
        offset = value.to(tl.float64) - tl.load(statistics.origin_ptr)
        tangent = ((offset - tl.load(statistics.mean_ptr)) * (1 / unit)).to(value.dtype)
        tangent = tl.minimum(tl.maximum(tangent, -1e18), 1e18)  # its square is finite
        position = tangent / (1 + tl.sqrt(1 + tangent * tangent))
    return position


@triton.jit
def compute_row_map(position, statistics, standardize):
    """Return (a, b, q) at some positions."""
    a = tl.full(position.shape, 1, position.dtype)
    b = tl.full(position.shape, 0, position.dtype)
    q = position
    if standardize:
        n = statistics.n.to(position.dtype)
        mean_square = tl.load(statistics.mean_square_ptr)
        inverse = 1 / (1 + position * position)
        cosine = (1 - position) * (1 + position) * inverse
        sine = 2 * position * inverse
        a = tl.where(mean_square > 0, 1 / tl.sqrt(mean_square), 0.0) * cosine
        b = tl.sqrt(1 / n) * sine
        q = tl.sqrt(n) * sine
    return a, b, q


@triton.jit
def compute_tolerance(magnitude):
    """Return the change in a score that counts as rounding.

    `magnitude` is a lower bound on the largest label or prediction. The label row's max |u| is one:
    it is 1 for standardised labels, which reach 1 unless they are constant.
    """
    relative: tl.constexpr = 1e-12 if magnitude.dtype == tl.float64 else 2e-6
    return magnitude * relative


@triton.jit
def get_epsilon(values):
    """Return the spacing of the type of `values` at 1."""
    return tl.full((), 2.0**-52 if values.dtype == tl.float64 else 2.0**-23, values.dtype)


@triton.jit
def compute_min_margin(term_magnitude, label_max_abs):
    """Return the least margin for ties, given the sum of the magnitudes of R_N's terms.

    A copy of the query sums the same terms in another order. Where they cancel, the rounding error
    is relative to them and not to the labels.
    """
    rounding_error = 4 * get_epsilon(term_magnitude) * term_magnitude
    return tl.maximum(rounding_error, 2 * compute_tolerance(label_max_abs))


@triton.jit
def compute_threshold(query_residual, query_label, min_margin, probe):
    """Return R_N less a margin, so that rounding and truncation cannot put a tied score below it.

    The first three arguments are QUERY_RESIDUAL, QUERY_LABEL and MIN_MARGIN of layout.py.
    """
    score = tl.abs(query_residual + tl.where(probe != 0, query_label, 0.0))
    tolerance = compute_tolerance(tl.maximum(tl.abs(query_label), score))
    return score - tl.maximum(2 * tolerance, min_margin)
