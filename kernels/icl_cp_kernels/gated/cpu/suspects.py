"""Judge a token whose label could have swayed the gate by a gate that has not seen it."""

import math

import numpy as np

from ...cpu.lanes import (
    WIDTH,
    bits_below,
    device,
    fma,
    join,
    lane_max,
    lane_sum,
    load,
    maximum,
    splat,
    sqrt,
    store,
    subroutine,
)
from ..heads import LEAST_LEFT, LEEWAY, POWERS, SUSPICION_RAMP, WATCH
from .elementary import log
from .gate import Gate, gate_weight, has_weight
from .state import (
    DIAGONAL,
    GATHERED,
    LOG_PRECISION,
    MIXED,
    ON_SUSPECT,
    PRECISION,
    READY,
    SHARES,
    SIZES,
    WARPS,
    Query,
    Task,
    Work,
)
from .weights import fill_weights_on, prepare


@device
def may_be_suspect(task: Task, work: Work, gate: Gate) -> bool:
    """Whether the query may be one. gᵀAg stands in for the sum, which is seldom less."""
    share = 0.0
    for warp in range(gate.warps):
        share = max(share, _own_square(work, warp) / work.energies[warp, WATCH])
    return share > task.suspect_share


@device
def hold_suspects(task: Task, query: Query, work: Work, gate: Gate) -> float:
    """Move the training suspects' residuals in MIXED. Returns the query's."""
    own_share, tokens = _fill_shares(task, query, work, gate), work.of_tokens
    for j in range(0, task.n, WIDTH):
        if bits_below(-load(tokens, SHARES, j), -task.suspect_share):
            for i in range(j, j + WIDTH):
                seen = tokens[MIXED, i]
                tokens[MIXED, i] = _hold(task, query, work, gate, i, tokens[SHARES, i], seen)
    return _hold(task, query, work, gate, task.n, own_share, gate.own)


@device
def _own_square(work: Work, warp: int) -> float:
    return work.errors[warp, WATCH] ** 2 * work.of_heads[PRECISION, WATCH]


@device
def _fill_shares(task: Task, query: Query, work: Work, gate: Gate) -> float:
    """Each token's largest share, over the warps, of Σ (Ag)ᵢ²/Aᵢᵢ. Returns the query's."""
    if not work.of_heads[READY, WATCH]:
        prepare(task, query, work, WATCH)
    own_share, tokens = 0.0, work.of_tokens
    for warp in range(gate.warps):
        moved = -work.errors[warp, WATCH] * work.of_heads[PRECISION, WATCH]
        squares = splat(tokens, 0)
        for j in range(0, task.n, WIDTH):
            known = load(query.residuals, WATCH * WARPS + warp, j)
            bordered = fma(load(work.weights, WATCH, j), moved, known)
            residual = bordered * load(work.spreads, WATCH, j)
            square = join(residual * residual, 0.0, task.n - j)
            store(tokens, SIZES, j, square)  # free until the noise head runs
            squares = squares + square
        scale = 1 / (lane_sum(squares) + _own_square(work, warp) + 1e-300)
        own_share = max(own_share, _own_square(work, warp) * scale)
        for j in range(0, task.n, WIDTH):
            share = load(tokens, SIZES, j) * scale
            store(tokens, SHARES, j, maximum(share, load(tokens, SHARES, j)) if warp else share)
    return own_share


@device
def _hold(
    task: Task, query: Query, work: Work, gate: Gate, token: int, share: float, residual: float
) -> float:
    suspicion = min((share / task.suspect_share - 1) / SUSPICION_RAMP, 1.0)
    if not suspicion > 0:
        return residual
    gap = _unseen_residual(task, query, work, gate, token) - residual
    return residual + suspicion * (gap - min(max(gap, -LEEWAY), LEEWAY))


@subroutine
def _unseen_residual(task: Task, query: Query, work: Work, gate: Gate, token: int) -> float:
    """Token n is the query."""
    if work.place[GATHERED] != token:
        _gather(task, query, work, token)
    highest = _fill_unseen(task, query, work, gate, token)
    total = mixed = splat(work.gate, 0)
    for warp in range(gate.warps):
        for j in range(0, work.gate.shape[1], WIDTH):
            logit = load(work.unseen, warp, j) - highest
            if has_weight(logit):
                weight = gate_weight(logit)
                residual = load(work.of_suspect, warp, j) / sqrt(load(work.energies, warp, j))
                total, mixed = total + weight, fma(weight, residual, mixed)
    return math.sqrt(task.n) * lane_sum(mixed) / lane_sum(total)


@device
def _gather(task: Task, query: Query, work: Work, token: int) -> None:
    """Each head's w, Aᵢᵢ and Ag at a token, before the query joins. Its own are −1, 0 and 0."""
    work.place[GATHERED] = token
    for j in range(0, work.gate.shape[1], WIDTH):
        store(work.of_heads, ON_SUSPECT, j, splat(work.gate, -1))
        store(work.of_heads, DIAGONAL, j, splat(work.gate, 0))
        for warp in range(WARPS):
            store(work.gathered, warp, j, splat(work.gate, 0))
    if token < task.n:
        fill_weights_on(task, query, work, token)
        for head in range(task.heads):
            work.of_heads[DIAGONAL, head] = query.diagonal[head, token]
            for warp in range(WARPS):
                work.gathered[warp, head] = query.residuals[head * WARPS + warp, token]


@device
def _fill_unseen(task: Task, query: Query, work: Work, gate: Gate, token: int) -> float:
    """Fill `unseen` and `of_suspect`, and return the highest logit."""
    n, best = task.n, splat(work.gate, -np.inf)
    own_log = gate.own_log if token == n else max(task.logs[0, token], gate.log_floor)
    slopes = ((n + 1) * gate.mean_log - own_log) * (n - 1) / n
    for j in range(0, work.gate.shape[1], WIDTH):
        precision, w = load(work.of_heads, PRECISION, j), load(work.of_heads, ON_SUSPECT, j)
        diagonal = fma(w * w, precision, load(work.of_heads, DIAGONAL, j))
        of_head = (load(work.of_heads, LOG_PRECISION, j) - log(diagonal)) * 0.5
        spread = splat(w, 1) / sqrt(diagonal)
        for warp in range(gate.warps):
            error, energy = load(work.errors, warp, j), load(work.energies, warp, j)
            residual = fma(-w * precision, error, load(work.gathered, warp, j)) * spread
            left = maximum(fma(-residual, residual, energy), energy * LEAST_LEFT)
            bias = load(query.bias, warp, j) + of_head + (POWERS[warp] - 1) * slopes
            logit = fma(log(left), (1 - n) / 2, bias) * task.sharpness
            store(work.unseen, warp, j, logit)
            store(work.of_suspect, warp, j, residual)
            best = maximum(logit, best)
    return lane_max(best)
