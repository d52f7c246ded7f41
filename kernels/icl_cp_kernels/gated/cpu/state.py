"""The arrays that the compiled code reads and works in. fit.py defines most of them."""

from typing import NamedTuple

import numpy as np

from ...cpu.lanes import WIDTH, padded
from ...cpu.matrices import Array, scratch
from ..fit import LEVELS
from ..heads import BASES, LIGHT, POWERS
from ..tolerances import MAX_POINTS

WARPS = len(POWERS)
TILE = 4  # queries that share a pass over the basis


class Task(NamedTuple):
    """What all queries share."""

    n: int
    heads: int
    starts: tuple[int, ...]
    side: int  # 0 ranks |S|, and ±1 ranks ±S
    total_weight: float
    token_weights: Array  # [1, n padded with zeros]
    logs: Array  # [1, n padded]
    sorted_logs: Array  # [n]
    log_tails: Array  # [n + 1]: the sum of the sorted logs from each one on
    warp_means: Array
    top: float
    span: float
    middle: tuple[float, float, float]
    negatives: int
    zeros: int
    lone: int
    suspect_share: float
    sharpness: float
    tilt: float
    noise_gain: float
    noise_growth: float
    tail_gain: float


class Query(NamedTuple):
    """One query and its frame. From Python, each array has an axis for frames or queries first."""

    residuals: Array  # [H·warps, n]
    diagonal: Array  # [H + 1, n]
    energy: Array  # [warps, H padded]
    bias: Array  # [warps, H padded]: log prior − log_det/2
    updates: Array  # [c·L·features, n]
    basis: Array  # [R, n]
    inverses: Array  # [L + 1, R]
    mean: Array  # [warps, H padded]
    variance: Array  # [1, H + 1 padded]
    loadings: Array  # [c·L, features]
    features: Array  # [up to TILE, R]: this query's and its neighbours'


# Rows of `Work.of_heads`.
PRECISION, ROOT_PRECISION, LOG_PRECISION, READY, WEIGHT, SHIFT, ON_SUSPECT, DIAGONAL = range(8)
# Rows of `Work.of_tokens`.
MIXED, LOG_SPREAD, SIZES, TAILS, SCORES, SHARES = range(6)
# In `Work.place`: the number of the query's tile, its row there, and the suspect last gathered.
TILE_NUMBER, TILE_ROW, GATHERED = range(3)


class Work(NamedTuple):
    """One thread's scratch."""

    gate: Array  # [warps, H padded]: logits, and then weights that do not yet sum to 1
    errors: Array  # [warps, H padded]: e
    energies: Array  # [warps, H padded]: gᵀAg
    scales: Array  # [warps, H padded]: the gate over the noise's deviation
    unseen: Array  # [warps, H padded]: the logits without a suspect
    gathered: Array  # [warps, H padded]: its residual on the training rows
    of_suspect: Array  # [warps, H padded]: its (Ag)ᵢ/√Aᵢᵢ
    of_heads: Array
    weights: Array  # [H + 1, n padded]: w, once a head is READY
    spreads: Array  # [H + 1, n padded]: 1/√Aᵢᵢ
    tile: Array  # [BASES·L + 1, TILE, n padded]: w − 1/n for each of `features`
    shrunk: Array  # [TILE, WIDTH]
    of_tokens: Array
    noise: Array  # [1, r]
    points: Array  # the search's
    active: Array  # [H, 2 + warps]: a head that has weight, how many of its warps do, and those
    in_tile: Array  # [BASES·L + 1]: the number of the tile that each head's rows hold, or 0
    place: Array


def allocate(task: Task) -> Work:
    heads, n, tiled = padded(task.heads + 1), padded(task.n), BASES * LEVELS + 1
    light_rows = task.starts[LIGHT + 1] - task.starts[LIGHT]
    shapes: list[tuple[int, ...]] = [*[(WARPS, heads)] * 7, (8, heads), *[(task.heads + 1, n)] * 2]
    shapes += [(tiled, TILE, n), (TILE, WIDTH), (6, n), (1, padded(light_rows)), (MAX_POINTS, 8)]
    counts = (np.zeros(shape, np.intp) for shape in [(task.heads, 2 + WARPS), tiled, 3])
    return Work._make([*scratch(np.float64, *shapes), *counts])
