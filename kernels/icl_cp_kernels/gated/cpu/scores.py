"""Every token's score for one candidate, from the heads that carry weight."""

import math

import numpy as np

from ...cpu.lanes import (
    WIDTH,
    device,
    fma,
    join,
    lane_sum,
    load,
    maximum,
    splat,
    spread,
    sqrt,
    store,
)
from ..heads import CLEAR
from .elementary import exp, log
from .gate import Gate
from .noise import smooth_residuals
from .state import (
    LOG_SPREAD,
    MIXED,
    PRECISION,
    READY,
    ROOT_PRECISION,
    SCORES,
    SHIFT,
    SIZES,
    TAILS,
    WARPS,
    WEIGHT,
    Query,
    Task,
    Work,
)
from .suspects import hold_suspects
from .weights import prepare


@device
def score(
    task: Task, query: Query, work: Work, gate: Gate, z: float
) -> tuple[float, float, float, float]:
    """Leave the training tokens' scores in SCORES.

    Returns R_N, and the query's residual with the shift and the factor that make it a score.
    """
    active, own_spread = _list_active(task, query, work, gate)
    own_log_spread = math.log(own_spread) - gate.bend * gate.own_log
    mean_log_spread = (_mix(task, query, work, gate, active) + own_log_spread) / (task.n + 1)
    residual = hold_suspects(task, query, work, gate)
    own_noise, own_tails = smooth_residuals(task, query, work, gate, residual)
    for j in range(0, task.n, WIDTH):
        noise = load(work.of_tokens, SIZES, j)
        tilt = (load(work.of_tokens, LOG_SPREAD, j) - mean_log_spread) * task.tilt
        exponent = fma(noise / sqrt(fma(noise, noise, 1.0)), -task.noise_gain, tilt)
        robust = fma(load(work.of_tokens, TAILS, j), task.tail_gain, load(work.of_tokens, MIXED, j))
        signed = join(robust * exp(exponent), 0.0, task.n - j)
        store(work.of_tokens, SCORES, j, signed * task.side if task.side else abs(signed))
    own_tilt = task.tilt * (own_log_spread - mean_log_spread)
    factor = math.exp(own_tilt - task.noise_gain * own_noise / math.sqrt(1 + own_noise**2))
    shift = task.tail_gain * own_tails
    own = factor * oriented(task, residual + shift)
    if is_lone(task, z):
        own = _move_out(task, work, own, -1)
    elif task.lone >= 0 and z >= 0:
        work.of_tokens[SCORES, task.lone] = _move_out(task, work, own, task.lone)
    return own, residual, shift, factor


@device
def oriented(task: Task, signed: float) -> float:
    return signed * task.side if task.side else abs(signed)


@device
def is_lone(task: Task, z: float) -> bool:
    """Whether the candidate would be the only negative label."""
    return z < 0 and not task.negatives


@device
def _list_active(task: Task, query: Query, work: Work, gate: Gate) -> tuple[int, float]:
    """Returns how many heads have weight, and their mean of the query's 1/√A_NN."""
    own_spread = splat(work.gate, 0)
    for j in range(0, task.heads, WIDTH):
        weight = shift = splat(work.gate, 0)
        for warp in range(gate.warps):
            weight = weight + load(work.gate, warp, j)
            shift = fma(load(work.scales, warp, j), load(work.errors, warp, j), shift)
        store(work.of_heads, WEIGHT, j, weight)
        store(work.of_heads, SHIFT, j, -shift * load(work.of_heads, PRECISION, j))
        own_spread = own_spread + weight / load(work.of_heads, ROOT_PRECISION, j)
    count = 0
    for head in range(task.heads):
        if work.of_heads[WEIGHT, head] > 0:
            if not work.of_heads[READY, head]:
                prepare(task, query, work, head)
            warps = 0
            for warp in range(gate.warps):
                work.active[count, 2 + warps] = warp
                warps += work.gate[warp, head] > 0
            work.active[count, 0], work.active[count, 1] = head, warps
            count += 1
    return count, lane_sum(own_spread)


@device
def _mix(task: Task, query: Query, work: Work, gate: Gate, active: int) -> float:
    """Fill MIXED and LOG_SPREAD, and return the latter's sum."""
    zero = total = splat(work.gate, 0)
    for j in range(0, task.n, WIDTH):
        mixed = spreads = zero
        for entry in range(active):
            head = work.active[entry, 0]
            residual = load(work.weights, head, j) * spread(work.of_heads, SHIFT, head)
            for k in range(work.active[entry, 1]):
                warp = work.active[entry, 2 + k]
                known = load(query.residuals, head * WARPS + warp, j)
                residual = fma(known, spread(work.scales, warp, head), residual)
            of_head = load(work.spreads, head, j)
            mixed = fma(residual, of_head, mixed)
            spreads = fma(of_head, spread(work.of_heads, WEIGHT, head), spreads)
        log_spread = fma(maximum(load(task.logs, 0, j), gate.log_floor), -gate.bend, log(spreads))
        store(work.of_tokens, MIXED, j, join(mixed * (1 / gate.total), 0.0, task.n - j))
        store(work.of_tokens, LOG_SPREAD, j, log_spread)
        total = total + join(log_spread, 0.0, task.n - j)
    return lane_sum(total)


@device
def _move_out(task: Task, work: Work, own: float, lone: int) -> float:
    """The score of the lone negative label: no further in than between the others' outer two."""
    sign = -1.0 if task.side > 0 else 1.0
    first, second = sign * own if lone >= 0 else -np.inf, -np.inf
    for i in range(task.n):
        value = sign * work.of_tokens[SCORES, i]
        if value > second and i != lone:
            first, second = max(first, value), min(first, value)
    before = work.of_tokens[SCORES, lone] if lone >= 0 else own
    return sign * max(sign * before, (first + second) / 2 + CLEAR * (1 + abs(first)))
