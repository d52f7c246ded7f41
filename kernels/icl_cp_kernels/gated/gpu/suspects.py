"""Judge a token whose label could have swayed the gate by a gate that has not seen it.

Token n is the query, and n + 1 is none.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .. import heads
from .gate import ENERGY, ERROR, INFINITY, LOGIT, OF_SUSPECT, WARPS, gate_weight
from .scores import MIXED, SIZES, TAILS

LEAST_LEFT, LEEWAY = tl.constexpr(heads.LEAST_LEFT), tl.constexpr(heads.LEEWAY)
RAMP, WATCH = tl.constexpr(heads.SUSPICION_RAMP), tl.constexpr(heads.WATCH)


@triton.jit
def _at_token(pairs, precisions, residuals, weights, spreads, warp, head, token, real, n, heads):
    """(Ag)ᵢ/√Aᵢᵢ, 1/√Aᵢᵢ and gᵀAg."""
    error = tl.load(pairs + ERROR * WARPS * heads + warp * heads + head, real, 0.0)
    energy = tl.load(pairs + ENERGY * WARPS * heads + warp * heads + head, real, 1.0)
    precision, known = tl.load(precisions + head), token < n
    w = tl.load(weights + head * n + token, known, -1.0)
    spread = tl.where(known, tl.load(spreads + head * n + token, known), 1 / tl.sqrt(precision))
    before = tl.load(residuals + (head * WARPS + warp) * n + token, real & known, 0.0)
    return (before - w * error * precision) * spread, spread, energy


@triton.jit
def _fill_shares(tokens, pairs, precisions, residuals, weights, spreads, warps, n, heads, lane):
    """Each token's largest share, over the warps, of Σ (Ag)ᵢ²/Aᵢᵢ. Returns the query's."""
    own_share, warp = tl.zeros(warps.shape, tl.float64), 0
    while warp < tl.max(warps):
        squares, start = tl.zeros((warps.shape[0], lane.shape[1]), tl.float64), n * 0
        while start < n:
            token = start + lane
            residual, _, _ = _at_token(
                pairs, precisions, residuals, weights, spreads, warp, WATCH, token, warp < warps,
                n, heads,
            )  # fmt: skip
            tl.store(tokens + TAILS * n + token, residual * residual, token < n)
            squares += tl.where(token < n, residual * residual, 0.0)
            start += lane.shape[1]
        tl.debug_barrier()
        error = tl.load(pairs + (ERROR * WARPS + warp) * heads + WATCH, warp < warps, 0.0)
        own = error * error * tl.load(precisions + WATCH)
        total = tl.sum(squares, 1, keep_dims=True) + own + 1e-300
        own_share, start = tl.maximum(own_share, own / total), n * 0
        while start < n:
            token = start + lane
            share = tl.load(tokens + TAILS * n + token, token < n) / total
            before = tl.load(tokens + SIZES * n + token, (token < n) & (warp > 0), 0.0)
            tl.store(tokens + SIZES * n + token, tl.maximum(share, before), token < n)
            start += lane.shape[1]
        tl.debug_barrier()
        warp += 1
    return own_share


@triton.jit
def _next_suspect(shares, own_share, after, bar, n, lane):
    found, start = tl.where((own_share > bar) & (after < n), n, n + 1) + lane * 0, tl.min(after) + 1
    while start < n:
        token = start + lane
        passes = (tl.load(shares + token, token < n, 0.0) > bar) & (after < token)
        found = tl.where(passes, tl.minimum(found, token), found)
        start += lane.shape[1]
    return tl.min(found, 1, keep_dims=True)


@triton.jit
def _unseen_residual(
    pairs, biases, precisions, powers, residuals, weights, spreads,
    token, warps, slopes, sharpness, n, heads, lane,
):  # fmt: skip
    """The logits in `pairs` are used up."""
    zero = tl.zeros((warps.shape[0], lane.shape[1]), tl.float64)
    best, start, stop = zero - INFINITY, 0, tl.max(warps) * heads
    while start < stop:
        pair = start + lane
        warp, head, real = pair // heads, pair % heads, pair < warps * heads
        residual, spread, energy = _at_token(
            pairs, precisions, residuals, weights, spreads, warp, head, token, real, n, heads
        )
        left = tl.maximum(energy - residual * residual, energy * LEAST_LEFT)
        bend = tl.load(powers + warp, warp < WARPS, 0.0) - 1
        fit = tl.log(spread) + (n - 1) * (bend * slopes - tl.log(left) / 2)
        logit = sharpness * (tl.load(biases + pair, real, 0.0) + fit)
        best = tl.where(real, tl.maximum(best, logit), best)
        tl.store(pairs + LOGIT * WARPS * heads + pair, logit, real)
        tl.store(pairs + OF_SUSPECT * WARPS * heads + pair, residual / tl.sqrt(energy / n), real)
        start += lane.shape[1]
    tl.debug_barrier()
    highest, total, mixed, start = tl.max(best, 1, keep_dims=True), zero, zero, 0
    while start < stop:
        pair = start + lane
        weight = gate_weight(pairs, pair, warps, highest, heads)
        total += weight
        mixed += weight * tl.load(pairs + OF_SUSPECT * WARPS * heads + pair, weight > 0, 0.0)
        start += lane.shape[1]
    return tl.sum(mixed, 1, keep_dims=True) / tl.sum(total, 1, keep_dims=True)


@triton.jit
def hold_suspects(
    tokens, own, pairs, biases, precisions, powers, residuals, weights, spreads, logs,
    bar, warps, own_log, log_floor, mean_log, sharpness, n, heads, lane,
):  # fmt: skip
    """Move the suspects' residuals in MIXED, and return the query's. Uses up SIZES and TAILS."""
    mixed, shares = tokens + MIXED * n, tokens + SIZES * n
    own_share = _fill_shares(
        tokens, pairs, precisions, residuals, weights, spreads, warps, n, heads, lane
    )
    token = _next_suspect(shares, own_share, tl.full(own.shape, -1, tl.int32), bar, n, lane)
    while tl.min(token) <= n:
        known = token < n
        log = tl.where(known, tl.maximum(tl.load(logs + token, known), log_floor), own_log)
        unseen = _unseen_residual(
            pairs, biases, precisions, powers, residuals, weights, spreads, token, warps,
            mean_log + (mean_log - log) / n, sharpness, n, heads, lane,
        )  # fmt: skip
        seen = tl.where(known, tl.load(mixed + token, known), own)
        share = tl.where(known, tl.load(shares + token, known), own_share)
        gap, suspicion = unseen - seen, tl.minimum((share / bar - 1) / RAMP, 1.0)
        held = seen + suspicion * (gap - tl.minimum(tl.maximum(gap, -LEEWAY), LEEWAY))
        own = tl.where(token == n, held, own)
        tl.debug_barrier()
        tl.store(mixed + token, held, known)
        token = _next_suspect(shares, own_share, token, bar, n, lane)
    tl.debug_barrier()
    return own
