"""Every token's score at each point, from the heads that carry weight. fit.py has the algebra."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .. import heads
from .gate import ACTIVE_FIELDS, INFINITY, RESIDUAL, SCALE, SHIFT, WARPS, WEIGHT

CLEAR = tl.constexpr(heads.CLEAR)
# A point's scratch holds a row of each for the training tokens.
MIXED, SIZES, TAILS, LOG_SPREAD, SCORES, TOKEN_FIELDS = map(tl.constexpr, range(6))


@triton.jit
def _factor(log_spread, level, tilt, noise_gain):
    return tl.exp(tilt * log_spread - noise_gain * level / tl.sqrt(1 + level * level))


@triton.jit
def orient(signed, side):
    return tl.where(side == 0, tl.abs(signed), signed * side)


@triton.jit
def mix(tokens, active, residuals, weights, spreads, logs, count, mass, bend, log_floor, n, lane):
    """Fill MIXED and LOG_SPREAD, and return the latter's sum."""
    zero = tl.zeros((count.shape[0], lane.shape[1]), tl.float64)
    log_spreads, start, most = zero, n * 0, tl.max(count)
    while start < n:
        token = tl.minimum(start + lane, n - 1)
        mixed, spread, index = zero, zero, 0
        while index < most:
            entry, listed = active + index * ACTIVE_FIELDS, index < count
            row = tl.load(entry + RESIDUAL, listed, 0.0).to(tl.int32)
            place = row // WARPS * n + token
            known = tl.load(entry + SCALE, listed, 0.0) * tl.load(residuals + row * n + token)
            moved = tl.load(entry + SHIFT, listed, 0.0) * tl.load(weights + place)
            of_head = tl.load(spreads + place)
            mixed += (known - moved) * of_head
            spread += tl.load(entry + WEIGHT, listed, 0.0) * of_head
            index += 1
        mixed, real = mixed / mass, start + lane < n
        log_spread = tl.log(spread / mass) - bend * tl.maximum(tl.load(logs + token), log_floor)
        tl.store(tokens + MIXED * n + token, mixed, real)
        tl.store(tokens + LOG_SPREAD * n + token, log_spread, real)
        log_spreads += tl.where(real, log_spread, 0.0)
        start += lane.shape[1]
    tl.debug_barrier()
    return tl.sum(log_spreads, 1, keep_dims=True)


@triton.jit
def fill_scores(
    tokens, own, own_level, own_log_spread, log_spreads, tilt, noise_gain, tail_gain, side, n, lane
):
    """Fill SCORES. Returns R_N, and its ratio to `own`, which has been shifted already."""
    mean_log_spread, start = (log_spreads + own_log_spread) / (n + 1), n * 0
    while start < n:
        token = tl.minimum(start + lane, n - 1)
        shift = tail_gain * tl.load(tokens + TAILS * n + token)
        robust = tl.load(tokens + MIXED * n + token) + shift
        log_spread = tl.load(tokens + LOG_SPREAD * n + token) - mean_log_spread
        signed = robust * _factor(log_spread, tl.load(tokens + SIZES * n + token), tilt, noise_gain)
        tl.store(tokens + SCORES * n + token, orient(signed, side), start + lane < n)
        start += lane.shape[1]
    tl.debug_barrier()
    factor = _factor(own_log_spread - mean_log_spread, own_level, tilt, noise_gain)
    return orient(own, side) * factor, factor


@triton.jit
def move_lone_out(scores, own, z, negatives, lone, side, n, lane):
    """Move a lone negative label's score at least between the others' outer two. Returns R_N."""
    sign = tl.where(side > 0, -1.0, 1.0)
    # Each lane keeps its own outer two. The query is among the others if a training label is lone.
    first = tl.where((lane == 0) & (lone >= 0), sign * own, -INFINITY)
    second, start = tl.full(first.shape, -INFINITY, tl.float64), n * 0
    while start < n:
        token = start + lane
        other = (token < n) & (token != lone)
        value = tl.where(other, sign * tl.load(scores + token, other), -INFINITY)
        first, second = tl.maximum(first, value), tl.maximum(second, tl.minimum(first, value))
        start += lane.shape[1]
    top = tl.max(first, 1, keep_dims=True)
    unique = tl.sum((first == top).to(tl.int32), 1, keep_dims=True) == 1
    others = tl.where(unique & (first == top), second, first)
    between = (top + tl.max(others, 1, keep_dims=True)) / 2 + (1 + tl.abs(top)) * CLEAR
    in_training = tl.where(z < 0, -1, lone) >= 0
    before = tl.load(scores + lone, in_training)
    tl.debug_barrier()
    tl.store(scores + lone, sign * tl.maximum(sign * before, between), in_training)
    tl.debug_barrier()
    return tl.where((z < 0) & (negatives == 0), sign * tl.maximum(sign * own, between), own)
