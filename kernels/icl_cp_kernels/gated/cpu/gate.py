"""Weigh the heads and warps for one candidate. This costs nothing for each token."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...cpu.lanes import (
    WIDTH,
    bits_below,
    device,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    splat,
    sqrt,
    store,
)
from ..heads import CUT, FLOOR, FLOOR_WITH_ZEROS, POWERS, WARPS_WITH_ZEROS
from ..labels import FARTHEST, LOG_LIMIT
from .elementary import exp, log
from .state import LOG_PRECISION, PRECISION, READY, ROOT_PRECISION, WARPS, Query, Task, Work


class Gate(NamedTuple):
    """Beside the weights themselves, which are left in `Work`."""

    own: float  # the query's mixed, studentised residual
    warps: int  # how many are allowed
    total: float  # of the weights
    bend: float  # their mean of power − 1
    log_floor: float
    own_log: float  # log(z/top), held at the floor
    mean_log: float  # of those, over the N tokens
    leader: tuple[int, int]  # the best pair's warp, and the first head of its vector


@device
def begin_query(query: Query, work: Work) -> None:
    for j in range(0, work.of_heads.shape[1], WIDTH):
        precision = splat(work.gate, 1) / load(query.variance, 0, j)
        store(work.of_heads, PRECISION, j, precision)
        store(work.of_heads, ROOT_PRECISION, j, sqrt(precision))
        store(work.of_heads, LOG_PRECISION, j, log(precision))
        store(work.of_heads, READY, j, splat(work.gate, 0))


@device
def has_weight(logits: Any) -> int:
    """Whether any lane does, for logits less the highest."""
    return bits_below(-logits, -math.log(CUT))


@device
def gate_weight(logits: Any) -> Any:
    return maximum(exp(logits) - CUT, 0.0)


@device
def _usable_warps(task: Task, z: float) -> int:
    if task.negatives or z < 0 or task.n - task.zeros + (z > 0) < 2:
        return 1
    return WARPS_WITH_ZEROS if task.zeros or z == 0 else WARPS


@device
def _held_log_sum(task: Task, log_floor: float) -> float:
    """Σ max(log(yᵢ/top), log_floor)."""
    low, high = 0, task.n
    while low < high:
        middle = (low + high) // 2
        if task.sorted_logs[middle] < log_floor:
            low = middle + 1
        else:
            high = middle
    return low * log_floor + task.log_tails[low]


@device
def weigh(task: Task, query: Query, work: Work, z: float) -> Gate:
    n, warps, width = task.n, _usable_warps(task, z), work.gate.shape[1]
    offset = min(max((z - task.top) / task.span, -FARTHEST), FARTHEST)
    ratio = task.top / task.span
    log_z = log_floor = mean_log = 0.0
    if warps > 1:
        share = min(z / task.top, 1 + FARTHEST / ratio)
        log_z = math.log1p(offset / ratio) if share > 0.5 else max(np.log(share), -LOG_LIMIT)
        median, low, high = task.middle
        median = min(max(log_z, low), high) if z > 0 else median
        log_floor = math.log(FLOOR if warps == WARPS else FLOOR_WITH_ZEROS) + median
        mean_log = (_held_log_sum(task, log_floor) + max(log_z, log_floor)) / (n + 1)

    best = splat(work.gate, -np.inf)
    for warp in range(warps):
        power, warped = POWERS[warp], offset
        if warp:
            warped = ratio * (math.expm1(power * log_z) / power if power else log_z)
        for j in range(0, width, WIDTH):
            error = -load(query.mean, warp, j) + (warped - task.warp_means[warp])
            added = error * load(work.of_heads, PRECISION, j)
            energy = fma(added, error, load(query.energy, warp, j)) + 1e-300
            bias = fma(load(work.of_heads, LOG_PRECISION, j), 0.5, load(query.bias, warp, j))
            logit = fma(log(energy), -n / 2, bias + n * (power - 1) * mean_log) * task.sharpness
            store(work.gate, warp, j, logit)
            store(work.errors, warp, j, error)
            store(work.energies, warp, j, energy)
            best = maximum(logit, best)

    highest, zero = lane_max(best), splat(work.gate, 0)
    total = own = bend = zero
    leader = 0, 0
    for warp in range(warps):
        for j in range(0, width, WIDTH):
            logit, weight, scale = load(work.gate, warp, j) - highest, zero, zero
            if has_weight(logit):
                weight = gate_weight(logit)
                scale = weight / sqrt(load(work.energies, warp, j) * (1 / n))
                residual = load(work.errors, warp, j) * load(work.of_heads, ROOT_PRECISION, j)
                total, own = total + weight, fma(scale, residual, own)
                bend = fma(weight, POWERS[warp] - 1, bend)
                leader = (warp, j) if bits_below(-logit, 1e-300) else leader
            store(work.gate, warp, j, weight)
            store(work.scales, warp, j, scale)
    mass = lane_sum(total)
    own_log = max(log_z, log_floor)
    rest = log_floor, own_log, mean_log, leader
    return Gate(lane_sum(own) / mass, warps, mass, lane_sum(bend) / mass, *rest)


@device
def leaders_label(task: Task, query: Query, work: Work, gate: Gate) -> float:
    """What the pair with the most weight predicts."""
    warp, head = gate.leader
    for other in range(head + 1, head + WIDTH):
        head = other if work.gate[warp, other] > work.gate[warp, head] else head
    warped, power = query.mean[warp, head] + task.warp_means[warp], POWERS[warp]
    if not warp:
        return task.top + task.span * warped
    bent = warped * task.span / task.top
    return task.top * math.exp(np.log1p(max(power * bent, -1.0)) / power if power else bent)
