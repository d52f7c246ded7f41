"""Device code: evaluate the gate and the scores at a tile of points. Results are [points, 1]."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .gate import ENERGY, ERROR, WARPS, fill_logits, list_active, log1p, place_label
from .noise import fill_targets, smooth_targets
from .scores import SCORES, fill_scores, mix, move_lone_out
from .suspects import WATCH, hold_suspects


class Gate(NamedTuple):
    """Beside the pairs' weights, which are left in the scratch."""

    warps: Any  # how many the candidate allows
    active_count: Any  # of the pairs with weight
    total_weight: Any
    best_pair: Any
    residual: Any  # this and the next two are weighted means: the query's studentised residual,
    spread: Any  # its 1/√A_NN,
    bend: Any  # and power − 1
    log_floor: Any  # the least log(label/top) that counts for a warp's slope
    query_log: Any  # log(z/top), at least that
    mean_log: Any  # of the same, over the N tokens


class QueryScore(NamedTuple):
    """R_N is `factor` times the size, or the signed value, of `residual` + `shift`."""

    score: Any
    residual: Any
    shift: Any
    factor: Any


@triton.jit
def evaluate_gate(context, z):
    """Weigh the pairs for candidates z. The cost hardly depends on the number of tokens."""
    arrays, constants, powers, sizes, scratch, lane = context
    warps, offset, log_z, log_floor, mean_log = place_label(
        z, constants, arrays.logs, sizes.n, lane
    )
    highest = fill_logits(
        scratch.pairs, arrays.means, arrays.energies, arrays.biases, arrays.precisions, powers,
        arrays.warp_means, warps, offset, log_z, mean_log, constants.top / constants.span,
        constants.sharpness, sizes.n, sizes.heads, lane,
    )  # fmt: skip
    active_count, total_weight, residual, spread, bend, best_pair = list_active(
        scratch.active, scratch.pairs, arrays.precisions, powers, warps, highest, sizes.n,
        sizes.heads, lane,
    )  # fmt: skip
    query_log = tl.maximum(log_z, log_floor)
    return Gate(
        warps, active_count, total_weight, best_pair.to(tl.int32), residual, spread, bend,
        log_floor, query_log, mean_log,
    )  # fmt: skip


@triton.jit
def evaluate_scores(context, gate, z):
    """Leave the training tokens' scores in SCORES, and return the `QueryScore`."""
    arrays, constants, powers, sizes, scratch, lane = context
    n = sizes.n
    log_spread_sum = mix(
        scratch.tokens, scratch.active, arrays.residuals, arrays.weights, arrays.spreads,
        arrays.logs, gate.active_count, gate.total_weight, gate.bend, gate.log_floor, n, lane,
    )  # fmt: skip
    residual = hold_suspects(
        scratch.tokens, gate.residual, scratch.pairs, arrays.biases, arrays.precisions, powers,
        arrays.residuals, arrays.weights, arrays.spreads, arrays.logs, constants.suspect_share,
        gate.warps, gate.query_log, gate.log_floor, gate.mean_log, constants.sharpness, n,
        sizes.heads, lane,
    )  # fmt: skip
    growth = tl.where(gate.warps > 1, constants.noise_growth, 0.0)
    size, tail = fill_targets(
        scratch.tokens, arrays.logs, residual, gate.query_log, gate.log_floor, gate.mean_log,
        growth, n, lane,
    )  # fmt: skip
    noise_level, tail_level = smooth_targets(context, size, tail)
    shift = constants.tail_gain * tail_level
    log_spread = tl.log(gate.spread) - gate.bend * gate.query_log
    score, factor = fill_scores(
        scratch.tokens, residual + shift, noise_level, log_spread, log_spread_sum, constants.tilt,
        constants.noise_gain, constants.tail_gain, constants.side, n, lane,
    )  # fmt: skip
    if constants.negatives < 2:
        score = move_lone_out(
            scratch.tokens + n * SCORES, score, z, constants.negatives, constants.lone,
            constants.side, n, lane,
        )  # fmt: skip
    return QueryScore(score, residual, shift, factor)


@triton.jit
def predict_with_best_pair(context, gate):
    """Return the label that the pair with the most weight predicts."""
    top, span = context.constants.top, context.constants.span
    warp = gate.best_pair // context.sizes.heads
    power = tl.load(context.powers + warp)
    mean = tl.load(context.arrays.means + gate.best_pair) + tl.load(
        context.arrays.warp_means + warp
    )
    scaled = mean * span / top
    log = tl.where(power == 0, scaled, log1p(tl.maximum(power * scaled, -1.0)) / power)
    return tl.where(warp == 0, top + span * mean, top * tl.exp(log))


@triton.jit
def estimate_suspect_share(context, gate):
    """Return the query's share, with gᵀAg in place of the sum, which is seldom less."""
    heads, warp = context.sizes.heads, context.lane
    pair_ptr = context.scratch.pairs + warp * heads + WATCH
    error = tl.load(pair_ptr + ERROR * WARPS * heads, warp < gate.warps, 0.0)
    energy = tl.load(pair_ptr + ENERGY * WARPS * heads, warp < gate.warps, 1.0)
    share = error * error * tl.load(context.arrays.precisions + WATCH) / energy
    return tl.max(share, 1, keep_dims=True)
