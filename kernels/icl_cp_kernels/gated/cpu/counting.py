"""Weighted counts and quantiles of the training tokens' scores."""

import numpy as np

from ...cpu.lanes import (
    WIDTH,
    device,
    if_below,
    lane_max,
    lane_min,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
)
from ..heads import TIE
from .state import SCORES, Task, Work


@device
def tie_floor(own: float) -> float:
    """Only scores below this count against the candidate."""
    return own - TIE * (1 + abs(own))


@device
def split(task: Task, work: Work, pivot: float) -> tuple[float, float, float]:
    """The weight of the scores below the pivot, the largest of those, and the least other."""
    mass, below, above = splat(work.gate, 0), splat(work.gate, -np.inf), splat(work.gate, np.inf)
    for j in range(0, task.n, WIDTH):
        scores = load(work.of_tokens, SCORES, j)
        mass = mass + if_below(scores, pivot, load(task.token_weights, 0, j), 0.0)
        away = if_below(scores, pivot, np.inf, 0.0)
        below = maximum(minimum(scores, away - 1e300), below)
        above = minimum(scores + away, above)
    return lane_sum(mass), lane_max(below), lane_min(above)


@device
def quantile(task: Task, work: Work, budget: float, guess: float) -> float:
    """The least score with a weight of `budget` at or below it, or ∞ if there is none."""
    low, high, low_mass, high_mass = -np.inf, np.inf, 0.0, 0.0
    pivot, stride = guess, 0.01 + 8 / task.n
    while low < high:
        mass, below, above = split(task, work, pivot)
        if mass >= budget:
            high, high_mass = below, mass
        else:
            low, low_mass = above, mass
        if high == np.inf or low == -np.inf:
            pivot, stride = low + stride if high == np.inf else high - stride, 4 * stride
        else:
            share = min(max((budget - low_mass) / (high_mass - low_mass), 0.1), 0.9)
            pivot = low + share * (high - low)
        if not low < pivot <= high:
            pivot = high
    return low
