"""Weigh the heads and warps. Each row of a tile is a point: one query with one candidate."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

import math

import triton
import triton.language as tl

from .. import heads, labels

# Triton would round these to float32, were they not combined with a float64 tile.
CUT = tl.constexpr(heads.CUT)
LOG_FLOOR = tl.constexpr(math.log(heads.FLOOR))
LOG_FLOOR_WITH_ZEROS = tl.constexpr(math.log(heads.FLOOR_WITH_ZEROS))
FARTHEST, LOG_LIMIT = tl.constexpr(labels.FARTHEST), tl.constexpr(labels.LOG_LIMIT)
WARPS, WARPS_WITH_ZEROS = tl.constexpr(len(heads.POWERS)), tl.constexpr(heads.WARPS_WITH_ZEROS)
INFINITY = tl.constexpr(float("inf"))
# A point's scratch holds these for each pair of a warp and a head, and then for those with weight.
LOGIT, ERROR, ENERGY, OF_SUSPECT, PAIR_FIELDS = map(tl.constexpr, range(5))
RESIDUAL, WEIGHT, SCALE, SHIFT, ACTIVE_FIELDS = map(tl.constexpr, range(5))


@triton.jit
def log1p(x):
    """The interpreter has no libdevice. Dividing by what was really added undoes its rounding."""
    rounded = 1 + x
    return tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1)))


@triton.jit
def _expm1(x):
    rounded = tl.exp(x)
    return tl.where(rounded == 1, x, (rounded - 1) * (x / tl.log(rounded)))


@triton.jit
def place_label(z, constants, logs, n, lane):
    """The allowed warps' count, (z − top)/span, log(z/top), its floor, and the mean held log."""
    top, span, zeros = constants.top, constants.span, constants.zeros
    bends = (constants.negatives == 0) & (z >= 0) & (n - zeros + (z > 0) > 1)
    warps = tl.where(bends, tl.where((zeros > 0) | (z == 0), WARPS_WITH_ZEROS, WARPS), 1)
    offset, ratio = tl.minimum(tl.maximum((z - top) / span, -FARTHEST), FARTHEST), top / span
    share = tl.minimum(z / top, 1 + (1 / ratio) * FARTHEST)
    log_z = tl.where(share > 0.5, log1p(offset / ratio), tl.maximum(tl.log(share), -LOG_LIMIT))
    joined = tl.maximum(log_z, constants.log_median_lower_bound)
    joined = tl.minimum(joined, constants.log_median_upper_bound)
    median = tl.where(z > 0, joined, constants.log_median)
    log_floor = tl.where(warps == WARPS, median + LOG_FLOOR, median + LOG_FLOOR_WITH_ZEROS)
    log_z, log_floor = tl.where(bends, log_z, 0.0), tl.where(bends, log_floor, 0.0)
    held, start = tl.zeros((z.shape[0], lane.shape[1]), tl.float64), n * 0
    while start < n:
        token = start + lane
        held += tl.where(token < n, tl.maximum(tl.load(logs + token, token < n), log_floor), 0.0)
        start += lane.shape[1]
    mean_log = (tl.sum(held, 1, keep_dims=True) + tl.maximum(log_z, log_floor)) / (n + 1)
    return warps, offset, log_z, log_floor, mean_log


@triton.jit
def fill_logits(
    pairs, means, energies, biases, precisions, powers, warp_means,
    warps, offset, log_z, mean_log, ratio, sharpness, n, heads, lane,
):  # fmt: skip
    """Fill `pairs` for the allowed warps, and return the highest logit."""
    best = tl.full((offset.shape[0], lane.shape[1]), -INFINITY, tl.float64)
    warp, most = 0, tl.max(warps)
    while warp < most:
        power = tl.load(powers + warp)
        bent = ratio * tl.where(power == 0, log_z, _expm1(power * log_z) / power)
        warped = tl.where(warp == 0, offset, bent) - tl.load(warp_means + warp)
        start = 0
        while start < heads:
            head = start + lane
            pair, real = warp * heads + head, (head < heads) & (warp < warps)
            error = warped - tl.load(means + pair, real, 0.0)
            added = error * tl.load(precisions + head, real, 0.0) * error
            energy = tl.load(energies + pair, real, 1.0) + added + 1e-300
            fit = n * ((power - 1) * mean_log - tl.log(energy) / 2)
            logit = sharpness * (tl.load(biases + pair, real, 0.0) + fit)
            best = tl.where(real, tl.maximum(best, logit), best)
            tl.store(pairs + LOGIT * WARPS * heads + pair, logit, real)
            tl.store(pairs + ERROR * WARPS * heads + pair, error, real)
            tl.store(pairs + ENERGY * WARPS * heads + pair, energy, real)
            start += lane.shape[1]
        warp += 1
    tl.debug_barrier()
    return tl.max(best, 1, keep_dims=True)


@triton.jit
def gate_weight(pairs, pair, warps, highest, heads):
    """Weights that do not yet sum to 1, and 0 past the allowed warps."""
    logit = tl.load(pairs + LOGIT * WARPS * heads + pair, pair < warps * heads, -INFINITY)
    return tl.maximum(tl.exp(tl.maximum(logit - highest, -64.0)) - CUT, 0.0)


@triton.jit
def list_active(active, pairs, precisions, powers, warps, highest, n, heads, lane):
    """Pack the pairs that have weight into `active`.

    Returns their count and total weight, and their means of the query's studentised residual, of
    its 1/√A_NN, and of power − 1. Last is the pair with the most weight.
    """
    zero = tl.zeros((warps.shape[0], lane.shape[1]), tl.float64)
    count, total, own, spread, bend = warps * 0, zero, zero, zero, zero
    leader, start, stop = zero, 0, tl.max(warps) * heads
    while start < stop:
        pair = start + lane
        weight = gate_weight(pairs, pair, warps, highest, heads)
        chosen = weight > 0
        found = tl.sum(chosen.to(tl.int32), 1, keep_dims=True)
        if tl.max(found) > 0:
            warp, head = pair // heads, pair % heads
            error = tl.load(pairs + ERROR * WARPS * heads + pair, chosen, 0.0)
            energy = tl.load(pairs + ENERGY * WARPS * heads + pair, chosen, 1.0)
            precision = tl.load(precisions + head, chosen, 1.0)
            scale, root = weight / tl.sqrt(energy / n), tl.sqrt(precision)
            total += weight
            leader = tl.where(weight + CUT > 1 - 1e-7, pair.to(tl.float64), leader)
            own += scale * error * root
            spread += weight / root
            bend += weight * (tl.load(powers + warp, warp < WARPS, 0.0) - 1)
            entry = active + (count + tl.cumsum(chosen.to(tl.int32), 1) - 1) * ACTIVE_FIELDS
            tl.store(entry + RESIDUAL, (head * WARPS + warp).to(tl.float64), chosen)
            tl.store(entry + WEIGHT, weight, chosen)
            tl.store(entry + SCALE, scale, chosen)
            tl.store(entry + SHIFT, scale * error * precision, chosen)
            count += found
        start += lane.shape[1]
    tl.debug_barrier()
    mass = tl.sum(total, 1, keep_dims=True)
    own_mean = tl.sum(own, 1, keep_dims=True) / mass
    own_spread = tl.sum(spread, 1, keep_dims=True) / mass
    mean_bend = tl.sum(bend, 1, keep_dims=True) / mass
    return count, mass, own_mean, own_spread, mean_bend, tl.max(leader, 1, keep_dims=True)
