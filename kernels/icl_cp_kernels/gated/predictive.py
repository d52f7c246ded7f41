"""What the heads predict of a query from the training rows alone, and where to look for its set.

Neither enters a score, so neither needs to be symmetric. But a poor grid can lose part of a set.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..transfers import copy_to_device
from .batch import Batch
from .heads import CUT

# Gauss–Hermite nodes and weights, for the mean of a warped Gaussian.
_NODES, _NODE_WEIGHTS = (0.0, -math.sqrt(3), math.sqrt(3)), (2 / 3, 1 / 6, 1 / 6)
_OVERSHOOT = 1.0  # spans: how far a warp may carry a prediction past the labels and the identity
_NEAR = np.sinh(0.28 * np.arange(1, 13))
_FAR = np.array([23, 37, 60, 100, 200, 500, 2e3, 1e4, 1e5, 1e6])
_BEYOND = (-1e11, -1e7, 1e7, 1e11)  # in spans, if a deviation is less
_STEPS = np.concatenate([-_FAR, -_NEAR, [0], _NEAR, _FAR])  # in deviations from the median
_SHARES = np.array([0.6, 0.35, 0.2, 0.1, 0.03, 1e-2, 1e-3, 1e-6])  # of the median, toward 0
_AT_ZERO = (-5e-324, 0, 5e-324)  # where the allowed warps change, and so the scores jump
_SPIKES, _AROUND = 3, (-2.0, 0.0, 2.0)  # heads, and points in each one's own deviations
_NARROW = 0.3  # of the usual deviation: about the grid's step at the median
LEAST_DEVIATION = 1e-60  # spans


class Predictive(NamedTuple):
    """Each has a row for each query."""

    mean: Tensor
    median: Tensor
    deviation: Tensor
    spikes: Tensor  # [queries, k]: labels around which a narrow head or warp may take over


def predict(batch: Batch) -> Predictive:
    labels, fit = batch.labels, batch.fit
    n, warps = len(labels.logs), labels.usable
    frames = batch.slots // batch.border.mean.shape[1]
    means = batch.border.mean.flatten(0, 1)[batch.slots, :warps]  # [queries, warps, H]
    variances = batch.border.variance.flatten(0, 1)[batch.slots, :-1]
    energy = fit.energy[:, :warps] + 1e-300
    slopes = labels.mean_log_slopes()[:warps, None] if warps > 1 else 0
    evidence = batch.bias[:, :warps] - (n - 1) * (energy.log() / 2 - slopes)
    sharpness = fit.parameters.sharpness_at(n + 1)
    logits, noise = evidence * sharpness, energy / max(n - 1, 1)
    within, shares = logits.softmax(2), logits.logsumexp(2).softmax(1)[frames]
    mean = (means * within[frames]).sum(2)  # [queries, warps]
    deviation = ((within * noise)[frames] * variances[:, None]).sum(2).sqrt()

    nodes = mean + deviation * copy_to_device(_NODES, mean.device)[:, None, None]
    of_warps = labels.unwarp(nodes, torch.arange(warps, device=mean.device))
    held = of_warps.minimum(of_warps[..., :1].clamp(min=labels.top / labels.span) + _OVERSHOOT)
    centre = held[0].gather(1, shares.argmax(1, keepdim=True))[:, 0]  # keeps a constant exact
    moves = ((held - centre[:, None]) * shares).sum(2)
    average, median = centre + copy_to_device(_NODE_WEIGHTS, mean.device) @ moves, centre + moves[0]
    spreads = (of_warps[2] - of_warps[1]) / (2 * _NODES[2])
    spread = (spreads.minimum(held[0].abs() + spreads[:, :1]) * shares).sum(1)
    spread = spread.clamp(min=LEAST_DEVIATION)

    # A warp may put the label where the grid is too coarse for it.
    reach = spread[:, None].hypot(of_warps[0] - median[:, None])
    apart = of_warps.where(spreads < _NARROW * reach, median[:, None])

    # Each head in its best warp: how far ahead it would be if the label were its own mean.
    best, warp = logits.max(1)
    behind, own_noise = best - best.amax(1, keepdim=True), noise.gather(1, warp[:, None])[:, 0]
    warp, own_deviation = warp[frames], (own_noise[frames] * variances).sqrt()
    own_mean, usual = means.gather(1, warp[:, None])[:, 0], deviation.gather(1, warp)
    distance, narrowness = ((own_mean - mean.gather(1, warp)) / usual) ** 2, own_deviation / usual
    gain = n / 2 * (distance / n).log1p() - narrowness.log()
    lead = behind[frames] + sharpness * gain
    lead, head = lead.where(narrowness**2 < _NARROW**2 * (1 + distance), -torch.inf).topk(_SPIKES)
    around = own_deviation.gather(1, head) * copy_to_device(_AROUND, mean.device)[:, None, None]
    spikes = labels.unwarp(own_mean.gather(1, head) + around, warp.gather(1, head))
    spikes = spikes.where(lead > math.log(CUT), median[:, None])
    spikes = torch.cat([spikes, apart], 2).transpose(0, 1).flatten(1)

    least = -math.inf if labels.negatives else 0
    average, median = (labels.span * torch.stack([average, median])).clamp(min=least)
    return Predictive(average, median, labels.span * spread, labels.span * spikes)


def first_grid(predictive: Predictive, batch: Batch) -> Tensor:
    """Sorted candidates over the whole line, [queries, g]. Some may be equal."""
    median, deviation = predictive.median[:, None], predictive.deviation[:, None]
    deviation = deviation.maximum(4 * torch.finfo(median.dtype).eps * median.abs())
    parts = [median + deviation * copy_to_device(_STEPS, median.device), predictive.spikes]
    parts.append(deviation.clamp(min=batch.labels.span) * copy_to_device(_BEYOND, median.device))
    if batch.labels.negatives < 2:
        parts.append(median.maximum(deviation) * copy_to_device(_SHARES, median.device))
        floor = batch.labels.top * math.exp(batch.labels.log_floor)  # a warp gains most there
        parts.append(copy_to_device([*_AT_ZERO, floor], median.device).expand(len(median), -1))
    return torch.cat(parts, 1).nan_to_num().sort(1).values
