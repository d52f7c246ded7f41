"""Weighted counts and quantiles of the training tokens' scores."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .. import heads
from .gate import INFINITY
from .scores import SCORES

TIE = tl.constexpr(heads.TIE)


@triton.jit
def subtract_tie_margin(score):
    """Only scores below the result count against the candidate."""
    return score - (1 + tl.abs(score)) * TIE


@triton.jit
def sum_token_weights(context):
    n, lane = context.sizes.n, context.lane
    total = tl.full(lane.shape, 0, tl.float64)
    start = 0
    while start < n:
        total += tl.load(context.arrays.token_weights + start + lane, start + lane < n, 0.0)
        start += lane.shape[1]
    return tl.sum(total, 1, keep_dims=True)


@triton.jit
def partition_scores(context, pivot):
    """Return the weight of the scores below `pivot`, the largest of those, and the least other."""
    n, lane = context.sizes.n, context.lane
    weight_below = tl.full((pivot.shape[0], lane.shape[1]), 0, tl.float64)
    below = weight_below - INFINITY
    above = weight_below + INFINITY
    start = 0
    while start < n:
        token = start + lane
        score = tl.load(context.scratch.tokens + SCORES * n + token, token < n, INFINITY)
        weight = tl.load(context.arrays.token_weights + token, token < n, 0.0)
        weight_below += tl.where(score < pivot, weight, 0.0)
        below = tl.where((score < pivot) & (score > below), score, below)
        above = tl.where((score >= pivot) & (score < above), score, above)
        start += lane.shape[1]
    return (
        tl.sum(weight_below, 1, keep_dims=True),
        tl.max(below, 1, keep_dims=True),
        tl.min(above, 1, keep_dims=True),
    )


@triton.jit
def find_quantile(context, budget, guess):
    """Return the least score with a weight of `budget` at or below it, or ∞ if there is none.

    Steps from `guess` grow until they bracket it, and interpolation then narrows the bracket.
    """
    zero = tl.full(guess.shape, 0, tl.float64)
    low = zero - INFINITY
    high = zero + INFINITY
    low_weight = zero
    high_weight = zero
    pivot = tl.where(guess == guess, guess, 0.0)  # no score compares with NaN
    step = zero + 0.01 + 8 / context.sizes.n
    while tl.max((low < high).to(tl.int32)) > 0:  # each iteration rules out a score, or ends
        weight, below, above = partition_scores(context, pivot)
        is_high = weight >= budget
        high = tl.where(is_high, below, high)
        high_weight = tl.where(is_high, weight, high_weight)
        low = tl.where(is_high, low, above)
        low_weight = tl.where(is_high, low_weight, weight)
        fraction = (budget - low_weight) / (high_weight - low_weight)
        pivot = low + tl.minimum(tl.maximum(fraction, 0.1), 0.9) * (high - low)
        pivot = tl.where(
            high == INFINITY, low + step, tl.where(low == -INFINITY, high - step, pivot)
        )
        pivot = tl.where((low < pivot) & (pivot <= high), pivot, high)
        step *= 4
    return low
